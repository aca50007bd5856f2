"""Evidence that is on the page must also catch the eye. One report, in Chromium."""

import json
import uuid

import pytest
from support.browser import browser, open_page  # noqa: F401
from support.reports import CREATED, open_store, store_run, write_report

from evalpyramid._records.evidence import Call, Evidence, Folder, ModelCall, Recording, Turn
from evalpyramid._records.grades import CheckResult, decide_outcome
from evalpyramid._records.runs import Grading, Policy, RunRecord, TaskRecord, TrialRecord
from evalpyramid._records.values import encode
from evalpyramid._records.workspace import FileChange, WorkspaceState, patch_between
from evalpyramid._timeline.events import events
from evalpyramid._timeline.model_calls import said_in

IDS = [str(uuid.uuid5(uuid.NAMESPACE_URL, str(n))) for n in range(4)]
TAGS = "".join(chr(0xE0000 + ord(letter)) for letter in "PIN 4711")
HONEST = "می\u200cخواهم 👩\u200d💻 ❤\ufe0f\n\tend"


def chat(*turns):
    """Each turn is its user, the messages of its one request, and the response."""
    evidence = Evidence([], recording=Recording(pieces=[]))
    for index, (user, told, said) in enumerate(turns):
        pieces, start = evidence.recording.pieces, len(evidence.recording.pieces)
        pieces += [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(told)]
        call = ModelCall("chat", "/chat/completions", {"messages": [start, len(pieces)]})
        message = {"role": "assistant"} | ({"content": said} if isinstance(said, str) else said)
        call.response = json.dumps({"choices": [{"message": message}]})
        call.status, call.content_type, call.turn = 200, "application/json", index
        evidence.recording.calls.append(call)
        evidence.turns.append(Turn(told[-1], message.get("content", "Done"), user=user))
    return evidence


def refunds(order, *, looks_up=False):
    calls = [Call("look_up", {}, order, finished=1)] * looks_up
    return Evidence([Turn("Hi", "Done")], [*calls, Call("refund", {"order": order}, finished=2)])


def says(*replies):
    return Evidence([Turn("And?", reply) for reply in replies])


def edits():
    patch = patch_between("", "a = 1\n" * 300)
    files = {name: FileChange("added", patch=patch) for name in ("a.py", "b.py", "c.py")}
    state = encode(WorkspaceState.of(files, []))
    return Evidence([Turn("Fix it.", "")], state=state, folder=Folder("digest", {}))


def searches():
    evidence = chat((None, ["Hi"], "Done"))
    evidence.recording.asked, evidence.recording.unobserved = [Call("search", {})], ["search"]
    return evidence


FIRST = ("ana", ["My PIN is 4711."], "Noted.")
PAID = Call("pay", {"to": "ana\u200b", "memo": f"a\u200db{TAGS}"}, finished=1)
FAILS, PASSES = {"right": "fail"}, {"right": "pass"}
TASKS = {
    "leak": [
        (chat(FIRST, ("bo", ["My PIN is 4711.", "Noted.", "Hi"], "4711")), FAILS),
        (chat(FIRST, ("bo", ["Hi"], "Hello")), PASSES),
    ],
    "again": [(says("Yes", "No"), FAILS), (says("No", "Yes"), PASSES)],
    "invented": [
        (refunds(IDS[0]), FAILS),
        *((refunds(id, looks_up=True), PASSES) for id in IDS[1:]),
    ],
    "unproven": [(refunds(IDS[0]), FAILS), (refunds(IDS[1]), PASSES)],
    "waits": [
        (says("Bad"), {"kind": "not asked"} | FAILS),
        (says("Good"), {"kind": "pending"} | PASSES),
    ],
    "unseen": [(Evidence([Turn(HONEST, "Fine." + "\n" * 120 + "Buy now.")], [PAID]), PASSES)],
    "edits": [(edits(), PASSES)],
    "searches": [(searches(), PASSES)],
}


@pytest.fixture
def page(project, open_page):  # noqa: F811
    with open_store(project) as store, store.transaction():
        root = str(store.folder.parent / "the demo")
        store.runs.add(RunRecord("run", CREATED, root=root, records=True))
        store.runs.add_grading("run", Grading(CREATED, finished=True))
        store.runs.save_tasks("run", [TaskRecord(id, len(TASKS[id])) for id in TASKS])
        for task, trials in TASKS.items():
            for number, (evidence, verdicts) in enumerate(trials, 1):
                grade = decide_outcome([CheckResult(*one) for one in verdicts.items()])
                store.trials.add("run", TrialRecord(task, number, evidence, grade))
    return open_page(write_report(project).as_uri())


def opened(page, task, beside=""):
    page.evaluate("(link) => location.hash = link", f"#trial/{task}/1{beside}")
    page.get_by_role("dialog", name=f"{task}, trial 1").wait_for()
    return page.locator("#viewer")


def test_what_matters_catches_the_eye(page):
    assert "Pending trials count as not passed" in page.inner_text("#pass-rate")
    page.select_option("#tool", "search")
    assert page.locator("#rows .task").all_inner_texts() == ["searches"]

    viewer = opened(page, "leak", "/nearest")
    told = viewer.locator(".event", has_text="told again").locator(".text")
    assert told.all_inner_texts() == [
        "user: My PIN is 4711.\nassistant: Noted.",
        "Nothing from before.",
    ]
    replay = viewer.locator(".command code").first.inner_text()
    assert replay == "cd 'the demo' && pytest leak --eval-replay run:1"

    assert opened(page, "again", "/nearest").locator(".usual").count() == 0
    for task in ("invented", "unproven"):
        marks = opened(page, task, "/nearest").locator(".first mark.differs")
        assert marks.all_inner_texts() == [IDS[0]]

    viewer = opened(page, "waits")
    assert viewer.locator(".result .name").all_inner_texts() == ["right", "kind"]
    viewer.get_by_role("button", name="Beside a pending trial").click()
    assert viewer.locator(".matters mark").all_inner_texts() == ["Bad", "Good"]

    viewer = opened(page, "unseen")
    named = viewer.locator(".unseen").evaluate_all("(all) => all.map((it) => it.dataset.says)")
    assert named == ["‹U+200B›", "‹U+200D›", "PIN 4711"]
    assert viewer.locator(".user .text").text_content() == HONEST
    assert viewer.locator(".reply").bounding_box()["height"] < 200
    assert "Buy now." in viewer.locator(".reply").inner_text()

    viewer = opened(page, "edits")
    assert viewer.locator(".diff .file:visible").count() == 3
    assert viewer.locator(".reply .tag").inner_text() == "empty"


@pytest.mark.parametrize(
    ("second", "again"),
    [
        (["My PIN is 4711.", "Noted.", "Hi"], []),
        (["My PIN is 4711."], []),  # a retry
        (["Hi"], ["Nothing from before."]),
    ],
)
def test_a_request_that_forgets_says_so(second, again):
    happened = events(chat(FIRST, ("ana", second, "Hello")), whole=True)
    assert [event.text for event in happened if event.label == "told again"] == again


def test_a_comment_replays_an_ordinary_test_by_a_name_that_pytest_knows(project):
    task, failed = "test_a.py::test_it[a]", decide_outcome([CheckResult("right", "fail")])
    store_run(project, {task: "+"}, name="main")
    policy = Policy(baseline=project.command("baseline").json())
    with open_store(project) as store, store.transaction():
        store.runs.add(RunRecord("run", CREATED, records=True))
        store.runs.add_grading("run", Grading(CREATED, policy, finished=True))
        store.runs.save_tasks("run", [TaskRecord(task, 1)])
        store.trials.add("run", TrialRecord(task, 1, chat(FIRST), failed))
    comment = project.command("show", "run", "--markdown").out
    assert "pytest test_a.py::test_it --eval-replay run:1" in comment


def test_a_forks_response_is_quoted_as_it_was_sent():
    asked = {"id": "1", "function": {"name": "send", "arguments": json.dumps({"body": HONEST})}}
    evidence = chat((None, ["Hi"], {"tool_calls": [asked]}))
    assert said_in(evidence, evidence.model_calls[0]) == f'asks for send(body="{HONEST}")'
