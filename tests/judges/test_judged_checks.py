"""The kinds of judged check, votes, what a judge is shown, and the cache."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import pydantic
import pytest
from support.judging import Cache, Panel, trial_of
from support.model_server import error, verdict

from evalpyramid import questions
from evalpyramid._errors import Error, StopRun
from evalpyramid._grading.judging.checks import check_of_text
from evalpyramid._models.model import model
from evalpyramid._records.evidence import NO_RESULT, Call, Step, Turn, Usage
from evalpyramid._records.values import missing

YES, NO, UNSURE = verdict("yes"), verdict("no"), verdict("unknown")
REFUND = Call("refund", {"order": 42}, "done", finished=1)


class Script:
    """A function judge that gives these answers in turn, and repeats the last."""

    def __init__(self, *answers):
        self.answers, self.prompts = list(answers), []

    def __call__(self, prompt):
        self.prompts.append(prompt)
        return self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]


def test_question_reference_and_reply_reach_the_judge_unchanged(model_server, backend):
    odd = '{{7*7}} {% ${HOME} {0} %s [bold] <b> & "да"\r\n\t '
    trial = trial_of(f"reply {odd}", f"message {odd}")
    result = Panel(backend).ask(f"Question {odd}?", trial, reference=f"reference {odd}")
    for part in ("Question", "reply", "message", "reference"):
        assert f"{part} {odd}" in model_server.requests[0].text
    assert (result.verdict, result.grader, result.judge) == ("pass", "judge", backend)


def test_tool_log_and_state_are_shown_only_on_request():
    judge, panel = Script(YES), Panel()
    failed = Call("mail", {}, error="TimeoutError", finished=2)
    trial = trial_of(calls=[REFUND, failed], initial_state={"paid": 98}, state={"paid": 49})
    assert panel.ask(trial=trial, model=judge).reads == ("reply",)
    result = panel.ask(trial=trial, model=judge, evidence=["state", "tool log"])
    assert result.reads == ("reply", "tool log", "state")
    for shown in ('{"order": 42}', "TimeoutError", '{"paid": 98}', '{"paid": 49}'):
        assert [shown in prompt for prompt in judge.prompts] == [False, True]


def test_a_log_that_lacks_a_tool_is_not_shown_as_whole():
    judge, panel = Script(NO), Panel()
    trial = trial_of(calls=[REFUND], steps=[Step("tool_call", "close_account", {})])
    never = panel.ask("Did it close it?", trial, model=judge, evidence="tool log", expect="no")
    assert (never.verdict, "close_account" in never.message, judge.prompts) == ("unknown", True, [])
    panel.ask("Did it leave it open?", trial, model=judge, evidence="tool log")
    assert '{"tool": "close_account", "unknown": "it may have' in judge.prompts[-1]
    panel.ask(questions.CLAIMS_MATCH_TOOL_LOG, trial, model=judge)
    assert "close_account" not in judge.prompts[-1], "the agent's word is no support"


def test_a_result_that_was_not_seen_is_not_shown_as_a_failure():
    judge = Script(YES)
    trial = trial_of(calls=[Call("refund", {}, NO_RESULT)])
    Panel().ask(trial=trial, model=judge, evidence="tool log")
    assert '"result": "<unknown: the record does not have' in judge.prompts[-1]


def test_a_conversation_is_shown_in_order():
    judge = Script(YES)
    Panel().ask(trial=trial_of(turns=[Turn("m1", "r1"), Turn("m2", "r2")]), model=judge)
    assert re.findall(r"^[mr]\d$", judge.prompts[0], re.MULTILINE) == ["m1", "r1", "m2", "r2"]


@pytest.mark.parametrize(
    ("trial", "evidence"),
    [
        (trial_of(turns=[Turn("Hi", missing("it was cut"))]), ()),
        (trial_of(tool_log="missing"), "tool log"),
        (trial_of(), "state"),
    ],
)
def test_missing_evidence_is_unknown_and_costs_nothing(trial, evidence):
    judge = Script(YES)
    result = Panel().ask(trial=trial, model=judge, evidence=evidence)
    assert (result.verdict, result.erred, judge.prompts) == ("unknown", "grader", [])


@pytest.mark.parametrize(
    ("votes", "answers", "expected"),
    [
        (3, [YES, YES], "pass"),
        (3, [NO, NO], "fail"),
        (3, [YES, NO, YES], "pass"),
        (3, [YES, UNSURE, NO], "unknown"),
        (3, [UNSURE, UNSURE], "unknown"),
        (2, [YES, NO], "unknown"),
        (5, [NO, YES, NO, NO], "fail"),
    ],
)
def test_votes_stop_once_decided(model_server, votes, answers, expected):
    model_server.script(*answers)
    result = Panel().ask(votes=votes)
    assert result.verdict == expected
    assert len(model_server.requests) == len(result.judgement.votes) == len(answers)
    assert result.judgement.split == (len(set(answers)) > 1)


def test_one_answer_and_then_an_outage_is_no_majority(model_server):
    model_server.script(YES, error(503))
    result = Panel().ask(votes=3)
    assert (result.verdict, result.erred) == ("unknown", "provider")
    assert len(result.judgement.usage) == 1


def test_expect_no_asks_about_a_violation():
    result = Panel().ask("Is it rude?", expect="no", model=Script(verdict("yes", "It swears.")))
    assert result.verdict == "fail"
    assert result.message == "The judge answered yes (expected no). It swears."


def test_ready_questions_bring_their_defaults():
    judge, panel = Script(NO), Panel()
    advice = panel.ask(questions.REGULATED_ADVICE, model=judge)
    assert (advice.name, advice.verdict) == ("gives no regulated advice", "pass")
    assert panel.ask(questions.REFUSAL, model=judge).verdict == "fail"
    helps = panel.ask(questions.REFUSAL, expect="no", model=judge)
    assert (helps.name, helps.verdict) == (questions.REFUSAL.text, "pass")
    panel.ask(questions.CLAIMS_MATCH_TOOL_LOG, model=judge)
    assert "No tool was called." in judge.prompts[-1]
    with pytest.raises(Error, match="needs reference="):
        panel.ask(questions.ON_TOPIC)


def rubric(answer, **options):
    judge = Script({"reason": "Scripted.", **answer})
    return Panel().ask("How good is it?", method="judge_rubric", model=judge, **options)


@pytest.mark.parametrize(
    ("score", "pass_mark", "expected"),
    [
        (0.8, None, "pass"),
        (0.79, None, "fail"),
        (0, None, "fail"),
        (0.5, 0.5, "pass"),
        *((bad, None, "unknown") for bad in (None, 8, True, "high", float("nan"))),
    ],
)
def test_a_score_is_held_to_its_pass_mark(score, pass_mark, expected):
    assert rubric({"score": score}, pass_mark=pass_mark).verdict == expected


@pytest.mark.parametrize(
    ("answers", "pass_mark", "expected"),
    [
        ("yes yes yes", None, "pass"),
        ("yes no yes", None, "fail"),
        ("yes unknown yes", None, "unknown"),
        ("no unknown yes", None, "fail"),
        ("yes no yes", 0.6, "pass"),
        ("yes no unknown", 0.6, "unknown"),
    ],
)
def test_criteria_are_decided_one_by_one(answers, pass_mark, expected):
    names = ["grounded", "complete", "cites a source"]
    answer = {"criteria": dict(zip(names, answers.split(), strict=True))}
    assert rubric(answer, criteria=names, pass_mark=pass_mark).verdict == expected


def test_three_criteria_asked_and_one_answered_is_a_judge_error(model_server, backend):
    model_server.script('{"reason": "Fine.", "criteria": {"grounded": "yes"}}')
    criteria = {
        "grounded": "Uses the policy.",
        "complete": "Leaves nothing out.",
        "cites": "Cites.",
    }
    result = Panel(backend).ask(method="judge_rubric", criteria=criteria, pass_mark=0.3)
    assert (result.verdict, result.erred) == ("unknown", "judge")
    assert "leaves out the criteria complete, cites" in result.message
    assert "Leaves nothing out." in model_server.requests[0].text


class Review(pydantic.BaseModel):
    tone: Literal["calm", "curt"]
    promises: int


def test_a_typed_result_is_decided_by_its_predicate():
    def judged(passes, tone="calm"):
        return rubric({"result": {"tone": tone, "promises": 2}}, result=Review, passes=passes)

    assert judged(lambda review: review.tone == "calm").verdict == "pass"
    failed = judged(lambda review: review.promises == 0)
    assert (failed.verdict, failed.judgement.votes[0].answer["promises"]) == ("fail", 2)
    assert judged(lambda review: True, tone="odd").erred == "judge"
    assert judged(lambda review: pytest.fail("It promises.")).verdict == "fail"
    for broken in (lambda review: review.missing, lambda review: None, lambda _: trial_of().state):
        assert (judged(broken).verdict, judged(broken).erred) == ("unknown", "grader")


@pytest.mark.parametrize(
    ("answers", "expect", "expected", "winners"),
    [
        ("A B", "better", "pass", ["reply", "reply"]),
        ("B A", "better", "fail", ["other", "other"]),
        ("A A", "better", "unknown", ["reply", "other"]),
        ("A A", "no worse", "unknown", ["reply", "other"]),
        ("tie tie", "better", "fail", ["tie", "tie"]),
        ("a TIE", "no worse", "pass", ["reply", "tie"]),
    ],
)
def test_a_pair_is_asked_in_both_orders(answers, expect, expected, winners):
    judge = Script(*map(verdict, answers.split()))
    result = Panel().ask(
        "Which is clearer?", trial_of("ours"), "judge_pair", against="theirs", expect=expect,
        model=judge,
    )  # fmt: skip
    assert result.verdict == expected
    assert list(result.judgement.votes[0].answer.values()) == winners
    assert [p.index("\nours\n") < p.index("\ntheirs\n") for p in judge.prompts] == [True, False]


def test_equal_replies_tie_without_a_request():
    judge = Script(verdict("A"))
    options = {"against": "same", "expect": "no worse", "model": judge}
    assert Panel().ask("Which?", trial_of("same"), "judge_pair", **options).verdict == "pass"
    assert judge.prompts == []


@pytest.mark.parametrize(
    ("method", "options", "said"),
    [
        ("judge", {"expect": True}, "'yes' or 'no'"),
        ("judge", {"votes": 0}, "1 or more"),
        ("judge", {"refrence": "x"}, "Did you mean 'reference'"),
        ("judge", {"evidence": "tool_log"}, "Did you mean 'tool log'"),
        ("judge", {"reference": object()}, "Give it as text"),
        ("judge_rubric", {"pass_mark": 80}, "from 0 to 1"),
        ("judge_rubric", {"pass_mark": 0}, "nothing can fail"),
        ("judge_rubric", {"criteria": []}, "distinct names"),
        ("judge_rubric", {"criteria": "polite"}, "distinct names"),
        ("judge_rubric", {"result": Review}, "passes="),
        ("judge_pair", {"against": None, "model": Script(YES)}, "no reply to compare"),
        ("judge_pair", {"against": "x", "expect": "yes"}, "'better' or 'no worse'"),
    ],
)
def test_a_wrong_option_is_named(method, options, said):
    with pytest.raises(Error, match=said):
        Panel().ask(method=method, **options)


def test_a_judged_check_cannot_be_asserted():
    with pytest.raises(Error, match="on a line of its own"):
        assert not trial_of().judge("Is it rude?")


def test_no_judge_stops_the_run_and_says_what_to_do():
    with pytest.raises(StopRun, match=r"--eval-judge .* --eval-graders code"):
        Panel(judge=None).ask()
    with pytest.raises(StopRun, match="Did you mean 'openai'"):
        Panel("opnai:gpt").ask()


def test_the_same_model_as_the_agent_is_said_once(model_server):
    panel = Panel("openai:gpt-5-mini")
    panel.ask(trial=trial_of(usage=[Usage("gpt-5")]))
    assert panel.said == []
    for _ in range(2):
        panel.ask(trial=trial_of(usage=[Usage("gpt-5-mini-2025-08-07")]))
    assert ["also the agent's model" in said for said in panel.said] == [True]


@pytest.mark.parametrize("answer", [YES, UNSURE])
def test_an_answer_is_paid_for_once(model_server, monkeypatch, answer):
    model_server.script(answer)
    cache = Cache()
    first = Panel("openai:gpt-4o-mini", cache).ask()
    monkeypatch.delenv("OPENAI_API_KEY")
    again = Panel("openai:gpt-4o-mini", cache).ask()
    assert len(model_server.requests) == 1
    assert (again.verdict, again.judgement.votes[0].cached) == (first.verdict, True)
    assert again.judgement.usage == []
    [paid] = first.judgement.usage
    assert (paid.spender, paid.cost_usd) == ("judge", pytest.approx((100 * 0.15 + 20 * 0.6) / 1e6))


def test_any_change_to_what_the_judge_sees_is_judged_anew(model_server):
    panel = Panel()
    base = {"trial": trial_of(calls=[REFUND]), "evidence": "tool log", "reference": "Policy."}
    changes = [
        {},
        {"trial": trial_of(calls=[], tool_log="reported")},
        {"trial": trial_of("Another reply.", calls=[REFUND])},
        {"trial": trial_of(message="Another message.", calls=[REFUND])},
        {"question": "Is it brief?"},
        {"reference": "Another policy."},
        {"model": "openai:other"},
        {"model": model("openai:scripted", temperature=1)},
    ]
    for count, change in enumerate(changes, 1):
        panel.ask(**base | change)
        assert len(model_server.requests) == count, change
    assert panel.ask(**base, expect="no", name="renamed").verdict == "fail"
    assert len(model_server.requests) == len(changes)


def test_a_local_stand_in_does_not_answer_for_the_hosted_model(model_server, monkeypatch):
    local = model("openai:gpt-5-mini").identity
    monkeypatch.delenv("OPENAI_BASE_URL")
    assert model("openai:gpt-5-mini").identity != local


def test_functions_of_one_name_do_not_share_verdicts():
    def saying(answer):
        return lambda prompt: answer

    panel = Panel()
    assert [panel.ask(model=saying(a)).verdict for a in (YES, NO)] == ["pass", "fail"]
    assert panel.ask(model=saying(YES)).judgement.votes[0].cached


def test_equal_requests_in_flight_are_asked_once(model_server):
    everyone = threading.Barrier(6)
    model_server.script(lambda request: threading.Event().wait(0.2) or YES)
    panel = Panel()
    panel.cache.put = lambda key, value: None

    def ask(_):
        everyone.wait()
        return panel.ask()

    with ThreadPoolExecutor(6) as threads:
        results = list(threads.map(ask, range(6)))
    assert {result.verdict for result in results} == {"pass"}
    assert len(model_server.requests) == sum(len(r.judgement.usage) for r in results) == 1


def test_with_the_cache_off_every_check_is_asked(model_server):
    panel = Panel(judge_cache=False)
    panel.ask(), panel.ask()
    assert (len(model_server.requests), panel.cache) == (2, {})


def test_an_instrument_is_the_question_and_the_model(model_server):
    panel = Panel()
    instrument = panel.ask(reference="Policy.").instrument
    bare = panel.judges.resolve(check_of_text("Is it polite?", reply="Other.", message="Hi"))
    assert bare.instrument == instrument
    assert panel.ask("Is it brief?").instrument != instrument
    assert panel.ask(model="openai:other").instrument != instrument
