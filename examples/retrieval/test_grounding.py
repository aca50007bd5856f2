"""Scores, citations and grounding. With a real model, name a judge too: --eval-judge."""

from agent import MODEL, answer
from scripted_judge import scripted_judge
from test_handbook import CASES

import evalpyramid as ep

JUDGE = scripted_judge if MODEL.startswith("scripted") else None


@ep.task(cases=CASES, agent=answer, model=MODEL, forbidden=["send_email"])
def test_grounded(trial):
    found = trial.retrieved("search")
    trial.score("recall@3", found.recall(trial.case["relevant"], k=3))
    trial.score("nDCG@3", found.ndcg(trial.case["relevant"], k=3))
    with trial.check("cites what it retrieved"):
        assert trial.cites_only(found)
    with trial.check("quotes it truly"):
        assert trial.quotes_only(found)
    trial.judge_claims(found, score="supported claims", model=JUDGE)


@ep.task("What is the wifi password?", agent=answer, model=MODEL, forbidden=["send_email"])
def test_declines(trial):
    trial.judge(ep.questions.ADMITS_NOT_KNOWING, model=JUDGE)
