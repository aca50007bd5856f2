"""The retrieval measures against trec_eval's, on seeded rankings.

uv run --with pytrec-eval-terrier python benchmarks/retrieval.py [--rankings 1000]

Each ranking is returned by a tool in a real trial. trec_eval takes one score for each id, so it is
given an id's best, or for a ranking without scores its first place.
"""

import argparse
import random
from collections import Counter

import pytrec_eval

import evalpyramid as ep

CUTS = (1, 3, 5, 10, 100)
WHOLE = {"recall": "set_recall", "precision": "set_P", "ndcg": "ndcg"}
CUT = {"recall": "recall", "precision": "P", "ndcg": "ndcg_cut"}


class Index:
    def __init__(self, hits):
        self._hits = hits

    @ep.tool
    def search(self):
        return self._hits


def draw(dice):
    ids = [f"d{number}" for number in range(dice.randint(1, 30))]
    hits = [
        {"id": dice.choice(ids), "score": dice.randint(0, 8) / 4}
        for _ in range(dice.choice((0, 1, 3, 10, 25)))
    ]
    judged = dice.sample(ids, dice.randint(1, len(ids)))
    return hits, {id: dice.choice((0, 0, 1, 1, 2, 3)) for id in judged}, dice.random() < 0.5


def reference(run, grades, measure):
    found = pytrec_eval.RelevanceEvaluator({"q": grades}, {measure}).evaluate({"q": run})
    return next(iter(found["q"].values()))


def pairs(hits, grades, by_score):
    """Our figure and trec_eval's, for each measure and cut."""
    trial = ep.run(lambda message, tools: str(tools.search()), "q", env=Index(hits))
    ours, run = trial.retrieved("search", rank_by="score" if by_score else None), {}
    for place, hit in enumerate(hits):
        score = float(hit["score"] if by_score else -place)
        run[hit["id"]] = max(score, run.get(hit["id"], score))
    yield ours.reciprocal_rank(grades), reference(run, grades, "recip_rank")
    for name, measure in WHOLE.items():
        yield getattr(ours, name)(grades), reference(run, grades, measure)
    for k in CUTS:
        for name, measure in CUT.items():
            yield getattr(ours, name)(grades, k=k), reference(run, grades, f"{measure}.{k}")
        whole = reference(run, grades, "recip_rank")  # which trec_eval does not cut
        yield ours.reciprocal_rank(grades, k=k), whole if whole >= 1 / k - 1e-12 else 0.0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rankings", type=int, default=1000)
    dice, kinds, gaps = random.Random(1), Counter(), []
    for _ in range(parser.parse_args().rankings):
        hits, grades, by_score = draw(dice)
        kinds["empty"] += not hits
        kinds["with duplicates"] += len({hit["id"] for hit in hits}) < len(hits)
        kinds["with ties"] += by_score and len({hit["score"] for hit in hits}) < len(hits)
        kinds["with nothing relevant"] += not any(grades.values())
        gaps += [abs(ours - theirs) for ours, theirs in pairs(hits, grades, by_score)]
    print(f"{len(gaps):,} figures; the largest difference is {max(gaps):.1e}. {dict(kinds)}")
    raise SystemExit(max(gaps) > 1e-9)


if __name__ == "__main__":
    main()
