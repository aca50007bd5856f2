"""Grading one made-up trial in this process, without a pytest run around it."""

from evalpyramid._grading.checklist import Checklist
from evalpyramid._grading.judging.checks import JudgedChecks
from evalpyramid._grading.judging.judges import Judges
from evalpyramid._grading.language import LanguageChecks
from evalpyramid._grading.structure import StructureChecks
from evalpyramid._records.evidence import Evidence, Turn
from evalpyramid._records.values import encode
from evalpyramid._settings import Settings


class Graded(JudgedChecks, StructureChecks, LanguageChecks):
    pass


def trial_of(reply="I refunded $49.", message="I was charged twice.", **evidence):
    evidence.setdefault("turns", [Turn(message, encode(reply))])
    return Graded(Evidence(**evidence), Checklist())


class Cache(dict):
    put = dict.__setitem__


class Panel:
    """Judges with a cache of their own. `said` is what they told the user."""

    def __init__(self, judge="openai:scripted", cache=None, **settings):
        self.said = []
        self.cache = Cache() if cache is None else cache
        self.judges = Judges(
            Settings(judge=judge, **settings), cache=self.cache, notify=self.said.append
        )

    def ask(self, question="Is it polite?", trial=None, method="judge", **options):
        trial = trial or trial_of()
        getattr(trial, method)(question, **options)
        return self.judges.resolve(trial._checklist.deferred[-1])
