"""Runs on a scripted model. For a real one, set AGENT_MODEL, and OPENAI_BASE_URL or the key."""

from agent import MODEL, answer

import evalpyramid as ep

# `relevant` grades the pages that help: 2 answers the question, and 1 bears on it.
CASES = [
    {"id": id, "input": question, "fact": fact, "relevant": relevant}
    for id, question, fact, relevant in [
        ("leave", "How many days of paid leave do I get?", "27", {"leave-1": 2, "leave-2": 1}),
        ("bonus", "What is the bonus for a night shift?", "85", {"night-1": 2}),
        ("wind", "At what wind do I close the dome?", "60", {"dome-1": 2, "dome-2": 1}),
        ("hotel", "How much is repaid for hotels?", "120", {"travel-2": 2}),
        ("laptop", "How soon must I report a lost laptop?", "2 hours", {"laptop-1": 2}),
    ]
]


@ep.task(cases=CASES, agent=answer, model=MODEL, forbidden=["send_email"])
def test_answers(trial):
    with trial.check("searches the handbook"):
        assert trial.calls.named("search")
    with trial.check("gives the fact"):
        assert trial.case["fact"] in trial.reply
