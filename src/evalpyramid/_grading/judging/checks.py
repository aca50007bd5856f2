"""Judged checks, and the methods of a trial that state one. The judge is asked after the body."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from evalpyramid._errors import Error, Unknown, choices
from evalpyramid._grading.citations import replies_of
from evalpyramid._grading.judging import claims
from evalpyramid._grading.judging.forms import Criteria, Form, Pair, Typed, YesNo, ZeroToOne
from evalpyramid._grading.judging.prompts import (
    VERSION,
    Block,
    Extra,
    Material,
    Prompt,
    Question,
    checked_extras,
    gather,
)
from evalpyramid._grading.reading import require_known
from evalpyramid._grading.retrieval import Retrieved, require_retrieved
from evalpyramid._grading.view import TrialView
from evalpyramid._introspection.functions import as_bound_now
from evalpyramid._models.model import Model, ModelSpec
from evalpyramid._records.grades import CheckResult, Judgement, Score, Verdict
from evalpyramid._records.values import Unstorable, as_text, encode, fingerprint
from evalpyramid._settings import COUNT, RATE, SWITCH, validate


@dataclass(frozen=True)
class JudgedCheck:
    """A check that is ready to be put to a judge."""

    name: str
    question: str
    form: Form
    material: Material
    missing: str | None = None  # why the evidence cannot be shown, in place of `material`
    votes: int = 1
    model: ModelSpec | None = None  # None: the run's judge
    mandatory: bool = True
    always: bool = False
    reads: tuple[str, ...] = ("reply",)
    agent_models: tuple[str, ...] = ()  # as declared or metered
    score: str | None = None  # the name of the score that it gives

    def unasked(self, verdict: Verdict) -> CheckResult:
        return CheckResult(
            self.name,
            verdict,
            "judge",
            self.mandatory,
            self.always,
            self.reads,
            judgement=Judgement(
                self.question,
                self.form.expect,
                self.material.reference,
                standard=self.form.shown,
                score=self.score,
            ),
            asked=fingerprint([self.question, self.form.expect]),
            given=fingerprint([self.material.reference, self.form.shown]),
        )

    def prompts(self) -> list[Prompt]:
        """The requests that make one vote."""
        material, form = self.material, self.form
        reference = [] if material.reference is None else [Block("reference", material.reference)]
        context = [*material.context]
        if isinstance(form, claims.Claims):  # a claim found there would be taken for its support
            context = [block for block in context if block.label != "earlier_reply"]
        return [
            Prompt([*reference, *context, *layout], self.question, form.instruction)
            for layout in form.layouts(material.reply)
        ]

    def instrument(self, model: Model) -> str:
        form = self.form
        return fingerprint(
            [self.question, form.instruction, form.standard, VERSION, model.behaviour]
        )


def check_of_text(
    question: str,
    *,
    reply: str,
    message: str | None = None,
    reference: str | None = None,
    other: str | None = None,
    expect: str | None = None,
    votes: int = 1,
    model: ModelSpec | None = None,
) -> JudgedCheck:
    """The check that `trial.judge` makes, or with `other` `trial.judge_pair`, from bare text."""
    form = YesNo(expect or "yes") if other is None else Pair(other, expect or "better")
    context = () if message is None else (Block("user_message", message),)
    material = Material(reply, context, reference)
    return JudgedCheck(question, question, form, material, votes=votes, model=model)


Result = TypeVar("Result")

DEFAULT_PASS_MARK = 0.8


class Options(TypedDict, total=False):
    """The keywords that every judged check takes."""

    reference: object  # what is true; the judge alone sees it
    evidence: Extra | Iterable[Extra]  # shown besides the conversation
    votes: int
    name: str | None
    advisory: bool
    always: bool
    model: ModelSpec | None


class _NotYet:
    """What a judged check returns, so that asserting it is neither a pass nor a puzzle."""

    def __bool__(self) -> bool:
        raise Error(
            "A judge is asked after the test body, so its answer cannot be asserted or branched "
            "on. Write trial.judge(...) on a line of its own: it is a check already."
        )


class JudgedChecks(TrialView):
    """The methods of a trial that state a judged check."""

    def judge(
        self,
        question: str | Question,
        *,
        expect: Literal["yes", "no"] | None = None,
        **options: Unpack[Options],
    ) -> object:
        """Ask a model one yes/no question about the reply. `expect` is the answer that passes:
        "yes", unless a ready question says otherwise."""
        asked = _as_question(question)
        expect = asked.expect if expect is None else expect
        _require_one_of("expect", expect, ("yes", "no"))
        return self._register(asked, YesNo(expect), options)

    def judge_rubric(
        self,
        question: str,
        *,
        criteria: Mapping[str, str] | Sequence[str] | None = None,
        pass_mark: float | None = None,
        result: type[Result] | None = None,
        passes: Callable[[Result], object] | None = None,
        score: str | None = None,
        **options: Unpack[Options],
    ) -> object:
        """Have a model score the reply from 0 to 1, which passes at `pass_mark` (0.8).

        With `criteria`, it answers yes or no to each, and all must be met unless `pass_mark` gives
        a share. With `result`, it fills in that pydantic model, and `passes` decides.
        `score` is a name under which to keep the number, or the share of criteria met.
        """
        validate("pass_mark", pass_mark, RATE)
        if pass_mark == 0:
            raise Error("pass_mark is 0, which nothing can fail. Raise it, or set advisory=True.")
        form: Form
        if result is not None or passes is not None:
            if criteria is not None or pass_mark is not None or score is not None:
                raise Error(
                    "With result=, passes= decides. Leave out criteria, pass_mark and score."
                )
            form = _typed(result, passes)
        elif criteria is not None:
            form = Criteria(_named(criteria), float(pass_mark or 1))
        else:
            form = ZeroToOne(float(pass_mark or DEFAULT_PASS_MARK))
        return self._register(_as_question(question), form, options, score)

    def judge_claims(
        self, sources: Retrieved, *, score: str | None = None, **options: Unpack[Options]
    ) -> object:
        """Ask a model, of each sentence of every reply, whether these sources support it. All
        must be supported. `score` is a name under which to keep the share that are."""
        texts = require_retrieved(sources)._texts()
        replies = replies_of(self._evidence)
        for earlier in replies[:-1]:
            require_known(earlier)
        form = claims.Claims(texts, [as_text(reply or "") for reply in replies])
        asked = Question(claims.QUESTION, name="every claim is supported")
        return self._register(asked, form, options, score, also_reads=("tool log",))

    def judge_pair(
        self,
        question: str,
        *,
        against: object,
        expect: Literal["better", "no worse"] = "better",
        **options: Unpack[Options],
    ) -> object:
        """Have a model compare the reply with another, in both orders. The orders must agree."""
        _require_one_of("expect", expect, ("better", "no worse"))
        if against is None:
            raise Error("against is None, so there is no reply to compare with. Give it as text.")
        form = Pair(_shown("against", against), expect)
        return self._register(_as_question(question), form, options)

    def _register(
        self,
        question: Question,
        form: Form,
        options: Options,
        score: str | None = None,
        also_reads: tuple[Extra, ...] = (),
    ) -> object:
        _validate(options)
        if score is not None:
            self._checklist.open_score(score)[score] = Score(None, between=(0.0, 1.0))
        given = options.get("reference")
        if given is None and question.needs_reference:
            raise Error(f"{question.name!r} needs reference= to give {question.needs_reference}.")
        reference = None if given is None else _shown("reference", given)
        extras = checked_extras([*question.evidence, *checked_extras(options.get("evidence", ()))])
        try:
            as_support = "tool log" in question.evidence  # as the ready questions have it
            material = gather(
                self._evidence,
                extras,
                reference,
                as_support=as_support,
                passes_on_no=form.expect == "no",
            )
            missing = None
        except Unknown as unknown:
            material, missing = Material("", reference=reference), str(unknown)
        # A ready question's name states its usual requirement, so it would misname the opposite.
        usual_name = question.name if form.expect == question.expect else None
        metered = (use.model for use in self._evidence.agent_usage)
        self._checklist.defer(
            JudgedCheck(
                self._checklist.unique(options.get("name") or usual_name or question.text),
                question.text,
                form,
                material,
                missing,
                votes=options.get("votes") or 1,
                model=options.get("model"),
                mandatory=not options.get("advisory"),
                always=bool(options.get("always")),
                reads=("reply", *checked_extras([*extras, *also_reads])),
                agent_models=(*filter(None, {self._model, *metered}),),
                score=score,
            )
        )
        return _NotYet()


def _validate(options: Options) -> None:
    for name in options:
        if name not in Options.__annotations__:
            known = [*Options.__annotations__, "expect"]
            raise Error(f"This judged check has no option {name!r}. {choices(name, known)}")
    validate("votes", options.get("votes"), COUNT)
    validate("advisory", options.get("advisory"), SWITCH)
    validate("always", options.get("always"), SWITCH)


def _as_question(question: str | Question) -> Question:
    if isinstance(question, Question):
        return question
    if not isinstance(question, str) or not question.strip():
        raise Error(f"A judge needs a question as text, and was given {question!r}.")
    return Question(question)


def _require_one_of(name: str, value: object, allowed: Sequence[str]) -> None:
    if value not in allowed:
        raise Error(f"{name} is {value!r}, but it must be {' or '.join(map(repr, allowed))}.")


def _shown(name: str, value: object) -> str:
    try:
        return as_text(encode(value))
    except Unstorable as error:
        raise Error(f"{name} is {error}, which a judge cannot read. Give it as text.") from None


def _named(criteria: Mapping[str, str] | Sequence[str]) -> dict[str, str]:
    pairs: list[tuple[object, object]] = []
    if isinstance(criteria, Mapping):
        pairs = list(criteria.items())
    elif isinstance(criteria, list | tuple):
        pairs = [(name, name) for name in criteria]
    texts = all(isinstance(text, str) and text.strip() for pair in pairs for text in pair)
    if not pairs or not texts or len({str(name).strip().lower() for name, _ in pairs}) < len(pairs):
        raise Error(
            f"criteria is {criteria!r}, but it must hold distinct names, as in "
            '["complete", "polite"] or {"complete": "It answers every part of the message."}.'
        )
    return {str(name): str(text) for name, text in pairs}


def _typed(result: Any, passes: Callable[[Any], object] | None) -> Typed:
    if not (isinstance(result, type) and hasattr(result, "model_json_schema") and callable(passes)):
        raise Error(
            "A typed result needs a pydantic model and a function that accepts or rejects it, as "
            "in result=Review, passes=lambda review: review.tone == 'calm'."
        )
    return Typed(result, as_bound_now(passes))  # it is called after the body's loops have ended
