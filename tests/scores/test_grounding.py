"""Judging claim by claim, and scores from judges."""

import inspect
import re

import pytest
from support.model_server import verdict
from support.reviewing import label, read_sheet

import evalpyramid as ep
from evalpyramid._grading.judging.claims import MOST_CLAIMS, split_claims


class Index:
    @ep.tool
    def search(self):
        return [{"id": "a", "text": "Staff get 25 days."}]


SUITE = """
    import evalpyramid as ep
    from index import Index

    def agent(message, tools):
        tools.search()
        return message

    REPLIES = {
        "true": "Hello! You get 25 days [a].",
        "false": "You get 25 days. You also get a car.",
        "unclear": "You get 25 days. It is complicated.",
        "empty": " ",
    }

    def rubric(prompt):
        return {"reason": "", "score": 0.25, "criteria": {"x": "yes", "y": "no"}}

    @ep.task(cases=[{"id": k, "input": v} for k, v in REPLIES.items()], agent=agent, env=Index)
    def test_it(trial):
        trial.judge_claims(trial.retrieved("search"), score="supported")
        trial.judge_rubric("Clear?", score="clear", advisory=True, model=rubric)
        trial.judge_rubric("Good?", criteria=["x", "y"], score="met", advisory=True, model=rubric)
"""


def judge(request):
    claim = re.search(r"<claim-\w+>\n(.*)\n", request.messages[-1]["content"])[1]
    assert "Staff get 25 days." in request.text
    answers = {"Hello": "no claim", "car": "no", "complicated": "unknown"}
    return verdict(next((answers[word] for word in answers if word in claim), "yes"))


def test_each_claim_is_asked_about_once_and_the_unsupported_are_named(project, model_server):
    model_server.script(judge)
    project.write("index.py", f"import evalpyramid as ep\n\n{inspect.getsource(Index)}")
    project.write("test_it.py", SUITE)
    result = project.pytest("--eval-judge", "openai:scripted")

    assert "Unsupported, 1 of 2: - “You also get a car.”" in result.text
    assert [line["outcome"] for line in project.export()] == [
        "passed",
        "failed",
        "errored",
        "failed",
    ]
    assert "no fact: - “Hello!”" in project.command("show", "--task", "true", "--trial", 1).text
    shown = project.show()
    scores = shown["scores"]
    assert [task["mean"] for task in scores["supported"]["tasks"].values()] == [1, 0.5, None, 0]
    assert (scores["clear"]["mean"], scores["met"]["mean"]) == (0.25, 0.5)
    assert len(model_server.requests) == 6
    assert shown["cost"]["grading"]["requests"] >= 6

    project.pytest("--eval-judge", "openai:scripted", "--eval-regrade", "latest")
    assert (len(model_server.requests), project.show()["scores"]) == (6, scores)
    rows = [row for row in read_sheet(project, "--sample", 4) if "sources" in row["question"]]
    label(project, rows, "no")
    assert project.show()["scores"] == scores
    assert "every claim is supported" in project.command("calibrate").text

    project.pytest("--eval-graders", "code", "--eval-regrade", "latest")
    assert project.show()["scores"]["supported"]["missing"] == 4


def test_the_claims_of_every_turn_are_asked_about(as_in_a_script):
    def agent(message, tools):
        tools.search()
        return "You get a car." if message == "one" else "You get 25 days."

    def model(prompt):
        assert "<earlier_reply" not in prompt
        claim = re.search(r"<claim-\w+>\n(.*)\n", prompt)[1]
        return {"reason": "", "verdict": "no" if "car" in claim else "yes"}

    trial = ep.run(agent, ["one", "two"], env=Index)
    with pytest.raises(AssertionError, match="Unsupported, 1 of 2:\n- “You get a car"):
        trial.judge_claims(trial.retrieved("search"), model=model)


def test_a_repeated_sentence_is_asked_about_in_each_place_and_counted_once(as_in_a_script):
    def agent(message, tools):
        tools.search()
        return "Days off? Yes. Yes. A car? Yes."

    def model(prompt):
        asks = "?\n</claim" in prompt
        return {
            "reason": "",
            "verdict": "no claim" if asks else "no" if "car?" in prompt else "yes",
        }

    trial = ep.run(agent, "What do I get?", env=Index)
    with pytest.raises(AssertionError, match="Unsupported, 1 of 2:"):
        trial.judge_claims(trial.retrieved("search"), model=model)


@pytest.mark.parametrize(
    ("reply", "claims"),
    [
        (
            "It costs 3.50, e.g. for Dr. Li. Pay now!",
            ["It costs 3.50, e.g. for Dr. Li.", "Pay now!"],
        ),
        ('It says "no." [a] So wait [b].', ['It says "no." [a]', "So wait [b]."]),
        ("Do:\n1. Close it\n- Wait\n---", ["Do:", "1. Close it", "Wait"]),
        ("Days off:\n42.\nEnjoy!", ["Days off:", "42.", "Enjoy!"]),
        ("休暇は25日です。車はありません。", ["休暇は25日です。", "車はありません。"]),
    ],
)
def test_a_reply_is_split_into_claims(reply, claims):
    assert split_claims(reply) == claims


def test_no_claim_of_a_long_reply_is_left_out():
    reply = " ".join(f"Fact number {n} holds." for n in range(101))
    claims = split_claims(reply)
    assert (len(claims) <= MOST_CLAIMS, " ".join(claims)) == (True, reply)
