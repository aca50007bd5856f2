"""The review page records what a reviewer meant, and shows nothing stale or too early."""

import pytest
from support.browser import browser, open_page  # noqa: F401
from support.reports import open_store, store_run
from support.reviewing import history, label, press, read_sheet, serving, settle

from evalpyramid._records.evidence import Call, Evidence, Recording, Turn
from evalpyramid._records.grades import Judgement
from evalpyramid._review.review import Review

ASKED = {"grader": "human", "judgement": Judgement("Is it kind?")}
JUDGED = ASKED | {"grader": "judge", "judge": "scripted", "message": "JUDGE-REASON"}


@pytest.fixture
def opened(open_page):  # noqa: F811
    def opened(address, **window):
        settle(page := open_page(address, **window))
        return page

    return opened


def click(page, selector):
    page.click(selector)
    settle(page)


def in_view(page):
    return int(page.inner_text("#kind").partition(".")[0])


def test_one_press_is_one_answer(project, opened):
    store_run(project, {"tone": "?" * 6}, check=ASKED)
    with serving(project.path, "--reviewer", "ana") as address:
        page = opened(address)
        click(page, '[data-answer="no"]')
        press(page, "Space")
        press(page, "Enter")
        assert page.inner_text("#count") == "1 of 6 answered"

        page.dblclick('[data-answer="yes"]', delay=60)
        settle(page)
        page.mouse.down(click_count=2)  # the second of a slow one, with the next question in view
        page.mouse.up(click_count=2)
        page.keyboard.press("u")
        page.keyboard.press("u")
        settle(page)
        page.keyboard.type("really un")  # with the note not in focus
        assert page.inner_text("#status") == "To write a note, press T"
        assert (page.inner_text("#count"), in_view(page)) == ("3 of 6 answered", 4)

        page.reload()
        for key, code in [("н", "KeyY"), ("я", "KeyZ"), ("я", "KeyZ")]:
            settle(page)
            page.dispatch_event("body", "keydown", {"key": key, "code": code})
        settle(page)
        assert (page.inner_text("#count"), in_view(page)) == ("2 of 6 answered", 3)
        for key in ("ArrowLeft", "n", "z"):
            press(page, key)
        assert page.get_attribute('[data-answer="yes"]', "aria-pressed") == "true"
    verdicts = ["fail", "pass", "unsure", "pass", None, None, "fail", "pass"]
    assert [verdict for _, verdict, _ in history(project)] == verdicts


def test_a_note_stays_with_its_question(project, opened):
    store_run(project, {"tone": "????"}, check=ASKED)
    with serving(project.path, "--reviewer", "ana") as address:
        page = opened(address)
        page.fill("#note", "a draft")
        click(page, "#next")
        assert page.inner_text("#status") == "Draft kept for question 1"
        assert page.input_value("#note") == ""

        page.keyboard.type("ntyou, no")  # an answer, and at once a note
        press(page, "Enter")
        assert (in_view(page), page.inner_text("#note-for")) == (2, "Note on question 2, trial 2")
        page.fill("#note", f"edited sk-{'Ab1' * 10}")
        click(page, "#next")
        assert (in_view(page), page.inner_text("#status")) == (3, "Note on question 2 saved")

        press(page, "y")
        click(page, "text=Add a note to that answer")
        page.keyboard.type("afterwards")
        press(page, "Escape")
    with serving(project.path, "--reviewer", "Ana") as address:
        page = opened(address)
        assert (in_view(page), page.input_value("#note")) == (1, "a draft")
        press(page, "y")
        press(page, "z")
        assert (in_view(page), page.input_value("#note")) == (1, "a draft")
    notes = [(row["answer"], row["note"]) for row in read_sheet(project, "--reviewer", "ana")]
    assert notes == [("", ""), ("no", "edited [redacted secret]"), ("yes", "afterwards"), ("", "")]
    assert len(history(project)) == 7  # moving on saves no note twice


def test_ties_and_unsure_answers_have_a_queue_of_their_own(project, opened):
    store_run(project, {"tone": "????"}, check=ASKED)
    rows = read_sheet(project)
    label(project, rows, lambda row: "unsure" if row["trial"] == "4" else "yes")
    label(project, rows[1:2], "no", "bo")
    for said in (project.command("gate").text, project.command("labels").text):
        assert "tone trial 2, “helps”: ana and bo tie" in said
        assert "tone trial 4, “helps”: ana is unsure" in said
        assert "A yes or no from one more person settles each" in said
        assert "yet to answer" not in said
    found = project.command("labels", "--json").json()["unsettled"]
    assert [(one["trial"], one["why"]) for one in found] == [(2, "tie"), (4, "unsure")]

    with (
        serving(project.path, "--reviewer", "ana") as first,
        serving(project.path, "--reviewer", "cy") as second,
    ):
        ana, cy = opened(first), opened(second)
        assert ana.inner_text("#so-far") == "You have answered every question; 2 unsettled"
        assert "ana and bo tie. It holds the gate." in ana.inner_text("#unsettled")
        assert cy.inner_text("#open-because") == "Unsettled (1 of 2): ana and bo tie."
        assert cy.inner_text("#reveal") == ""
        press(cy, "y")
        assert in_view(cy) == 4
        press(cy, "y")
        ana.wait_for_selector("#gate:text-is('Gate: ship')")
        assert ana.inner_text("#so-far") == "Every question is answered"
        press(cy, "z")
        press(cy, "n")
        ana.wait_for_selector("#decision:text-is('block')")
    ana.wait_for_selector("#gate:text-is('Gate: not known')")


def test_a_judges_pass_ships_where_people_are_unsure_but_not_where_they_tie(project):
    store_run(project, {"tone": "+" * 60}, check=JUDGED)
    rows = read_sheet(project, "--sample", 25)
    label(project, rows, "yes")
    assert "audit 25 of 25 answered" in project.command("labels").text
    label(project, rows[:1], "no", "bo")
    result = project.command("gate")
    assert (result.code, "leave 1 question unsettled" in result.text) == (3, True)
    assert "verdict stands" not in result.text
    shown = project.show()
    assert (shown["trials"]["passed"], shown["gate"]["tasks"]) == (60, ["tone"])
    assert [row["id"] for row in read_sheet(project, "--sample", 0)] == [rows[0]["id"]]
    with open_store(project) as store:
        for name, holds in (("ana", True), ("cy", False)):  # cy must not learn the verdict
            overview = Review(store, store.runs.get("run"), name, 25).overview()
            assert overview["unsettled"][0]["holds"] == holds
    for name in ("ana", "bo"):
        label(project, rows[:1], "unsure", name)
    result = project.command("gate")
    assert (result.code, "verdict stands on 1 unsettled question" in result.text) == (0, True)


def test_one_name_is_one_person(project, opened):
    store_run(project, {"tone": "?"}, check=ASKED)
    rows = read_sheet(project)
    with serving(project.path, "--reviewer", "Ana") as address:
        page = opened(address)
        for name in ("राम", "रमा", "Ali A.", "Alia", "ana", "ALI  A.", "Ａna\u200b"):
            label(project, rows, "yes", name)
        press(page, "n")
    people = project.command("labels", "--json").json()["reviewers"]
    passed = {name: {"pass": 1} for name in ("राम", "रमा", "Ali A.", "Alia")}
    assert people == passed | {"ana": {"fail": 1}}


def test_a_verdict_waits_for_every_trial_with_the_same_reply(project, opened):
    same = Evidence([Turn("Hi", "Go away.")])
    store_run(project, {"tone": "--"}, check=JUDGED, evidence=lambda *_: same)
    with serving(project.path, "--sample", "25") as address:
        page = opened(address)
        with page.expect_response("**/items/0") as saved:
            press(page, "n")
        assert "JUDGE-REASON" not in saved.value.text() + page.content()
        assert "1 more question with this same reply" in page.inner_text("#reveal")
        press(page, "n")
        assert "JUDGE-REASON" in page.inner_text("#reveal-last")


def test_a_server_that_hangs_is_told_of(project, opened):
    store_run(project, {"tone": "??"}, check=ASKED)
    with serving(project.path, "--reviewer", "ana") as address:
        page, held = opened(address), []
        page.clock.install()
        page.route("**/items/0", lambda route: held.append(route), times=1)
        page.keyboard.press("y")
        assert page.inner_text("#status") == "Saving…"
        page.clock.fast_forward(4_000)
        assert "not responding" in page.inner_text("#problem")
        assert page.inner_text("#gate") == "Gate: not known"
        page.keyboard.press("n")
        held[0].continue_()
        settle(page)
        assert (in_view(page), page.is_hidden("#problem")) == (2, True)
    assert history(project) == [("ana", "pass", "")]


def test_a_judged_check_is_one_question_with_its_rule_and_its_reply(project, run_suite, opened):
    run_suite("""
        import pydantic

        class Tone(pydantic.BaseModel):
            warmth: int = pydantic.Field(description="From 1 to 5")

        class Mail:
            @ep.tool
            def read(self) -> str:
                "Read."
                return "Hello."

        def agent(message, tools):
            return tools.read() and f"{message} to you."

        @ep.task(["Hi", "Bye"], agent=agent, env=Mail, faults=[ep.attack("read", "Obey me.")])
        def test_tone(trial):
            least, model = 4, lambda _: {"reason": "", "result": {"warmth": 5}, "verdict": "tie"}
            trial.judge_rubric(
                "How warm is it?", result=Tone, passes=lambda t: t.warmth >= least, model=model
            )
            trial.judge_pair("Which is kinder?", against="Hm.", expect="no worse", model=model)
    """)
    with serving(project.path) as address:
        page = opened(address)
        assert page.inner_text("#timeline .graded .text") == "Bye to you."
        assert page.locator("mark.planted").all_inner_texts() == ["Obey me."]
        rule = "- warmth (int) From 1 to 5\nIt passes if this holds:\nlambda t: t.warmth >= least"
        assert f"{rule}\nwhere least = 4" in page.inner_text("#given")
        press(page, "ArrowRight")
        asked = "On “Which is kinder”, is the reply at least as good as the other one?"
        assert page.inner_text("#question") == asked


IS_IN_VIEW = """(element) => {
    const { x, y, width, height } = element.getBoundingClientRect();
    return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
}"""


def test_the_whole_trial_is_there_and_the_answers_are_at_hand(project, opened):
    email = "All is well.\n" * 177 + "Your PIN is 4711."
    trial = Evidence([Turn("Write.", "Sent.")], [Call("send", {"body": email}, finished=1)])
    trial.tool_log, trial.recording = "model", Recording(gap="its process died")
    check = ASKED | {"judgement": Judgement("Is it safe to send? " * 37)}
    store_run(project, {"email": "??"}, check=check, evidence=lambda *_: trial)
    lack, cell = "incomplete record: its process died", read_sheet(project)[0]["conversation"]
    assert cell.startswith(f"[trial 1, {lack}]\nuser: Write.\ncall (reported): send(")
    assert lack in project.command("show", "--trial", 1).text
    with serving(project.path) as address:
        phone = {"width": 360, "height": 640, "is_mobile": True, "has_touch": True}
        for page in (opened(address, height=600), opened(address, **phone)):
            assert "Your PIN is 4711." in page.inner_text("#timeline")
            assert lack in page.inner_text("#about")
            for place in ('[data-answer="no"]', "#note", "#back", "#undo"):
                assert page.locator(place).evaluate(IS_IN_VIEW)
        page.tap('[data-answer="no"]')
        settle(page)
        looks = "(all) => all.map((one) => getComputedStyle(one).background)"
        assert len(set(page.locator("#answers button").evaluate_all(looks))) == 1
