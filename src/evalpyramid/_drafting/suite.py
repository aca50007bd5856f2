"""The source of the drafted test file."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from evalpyramid._drafting.arguments import RULES
from evalpyramid._drafting.checks import LONGEST_NAME, Check, Draft, draft_checks
from evalpyramid._drafting.connection import Connection
from evalpyramid._drafting.layout import WIDTH, call_lines
from evalpyramid._drafting.trying import Tried
from evalpyramid._records.describe import shorten
from evalpyramid._records.source import INDENT, comments, literal, quoted
from evalpyramid._records.values import as_text

LEAST_TRIALS = 3
UNFINISHED = "TODO: name what the agent must do"

_TRIALS = 5
_HEAD = '''"""Drafted by `evalpyramid init`, from trials of the agent.

These checks describe what the agent does, and not what it should do. Read them: correct
any that holds it to a mistake, and add what is missing. None reads the reply's wording.
"""'''
_UNFINISHED = Check(UNFINISHED, ['raise AssertionError("This check is not filled in yet.")'])
_CASES = """\
@pytest.mark.skip(reason={reason})
@ep.task(cases=ep.load_cases({file}), trials=3, **TASK)
def test_model_written_case(trial):
    with trial.check("answers"):
        assert trial.answered
    if question := trial.case.get("question"):
        trial.judge(question{evidence})
    if tool := trial.case.get("tool"):
        with trial.check("reaches the tool"):
            assert trial.calls.named(tool)"""


@dataclass
class Test:
    """One message's part of the file."""

    tried: Tried
    draft: Draft
    unfinished: str | None = None  # why it has a check that fails until it is filled in


def draft_tests(messages: Sequence[Tried], forbidden: Sequence[str]) -> list[Test]:
    """A suite that an agent could pass by merely replying is left unfinished, so that it blocks."""
    tests = [_test(one, forbidden) for one in messages]
    needs_a_call = any(test.draft.needs_a_call for test in tests)
    for test in tests:
        if not test.unfinished and not (needs_a_call and test.draft.sees_calls):
            test.unfinished = f"{_why_nothing(test)}, so any reply would pass."
    return tests


def _test(tried: Tried, forbidden: Sequence[str]) -> Test:
    usable, troubles = tried.usable, tried.troubles
    share = f"{len(troubles)} of {len(tried.trials)} trials"
    trouble = shorten(" ".join(troubles[0].split()), 300) if troubles else ""
    if len(usable) < max(LEAST_TRIALS, len(troubles)):
        return Test(tried, Draft(), f"No check was drafted, since {share} went wrong. {trouble}")
    draft = draft_checks(usable, forbidden)
    if troubles:
        draft.warnings[:0] = [f"{share} went wrong, and one like them blocks the suite. {trouble}"]
    return Test(tried, draft)


def _why_nothing(test: Test) -> str:
    if test.draft.sees_calls:
        return "No one call was made, and worked, in every trial"
    evidence = next(one for one in test.tried.usable if not one.has_tool_log)
    if evidence.recording and (why := evidence.recording.why_not_whole):
        return f"Its calls are not known ({why})"
    if evidence.model_calls:
        return "Its model was offered no tool"
    return "No model call or tool call was seen"


def suite_source(
    connection: Connection, tests: Sequence[Test], forbidden: Sequence[str], cases: str | None
) -> str:
    """`cases` is the name of the file of model-written cases."""
    taken = {"test_model_written_case"}
    functions = [source for test in tests for source in _functions(test, taken)]
    used = "\n".join(functions)
    functions[:0] = [rule for name, rule in RULES.items() if re.search(rf"[=\s[]{name}\(", used)]
    if cases:
        sees_calls = any(test.draft.sees_calls for test in tests)
        functions.append(
            _CASES.format(
                reason=quoted("Model-written: read the cases, then remove this line."),
                file=quoted(cases),
                evidence=', evidence="tool log"' if sees_calls else "",
            )
        )
    options = [f'"agent": {connection.agent}', '"isolate": True']
    options += [f'"forbidden": {literal([*forbidden], 1, 14, WIDTH)}'] if forbidden else []
    shared = f"TASK = {{{', '.join(options)}}}"
    if len(shared) > WIDTH:
        shared = "TASK = {\n" + "".join(f"{INDENT}{one},\n" for one in options) + "}"
    head = connection.source(*(["import pytest"] if cases else []))
    gap = "\n\n\n" if "def " in connection.definition else "\n\n"
    return "\n\n\n".join([f"{_HEAD}\n\n{head}{gap}{shared}", *functions]) + "\n"


def _functions(test: Test, taken: set[str]) -> Iterator[str]:
    tried, draft = test.tried, test.draft
    message = literal(tried.input, 1, 1, WIDTH)
    severity = [f"severity={quoted(tried.severity)}"] if tried.severity else []
    name = _name(tried.name or as_text(tried.input), taken)
    checks = [*_blocks(draft.checks)]
    if draft.usual and checks:  # both tasks have them, or the audit would find the second weak
        yield "\n".join([f"def check_{name[5:]}(trial):", *checks])
        checks = [f"{INDENT}check_{name[5:]}(trial)"]
    lines = [call_lines("@ep.task", [message, f"trials={_TRIALS}", *severity, "**TASK"])]
    lines += [f"def {name}(trial):", *checks]
    if notes := [*draft.warnings, *draft.varied]:
        lines += _comments([f"Seen in {len(tried.usable)} trials, and not checked here:"])
        lines += _comments(f"- {note}" for note in notes)
    if test.unfinished:
        lines += _comments([f"{test.unfinished} State a requirement here, or ask trial.judge."])
        lines += _blocks([_UNFINISHED])
    yield "\n".join(lines)
    if draft.usual:
        lines = [call_lines("@ep.task", [message, "trials=10", "min_pass_rate=0.4", "**TASK"])]
        lines += [f"def {_name(f'{name[5:]} usually', taken, 9)}(trial):", *checks]
        lines += _comments(["Most trials did this. If all must, move it to the test above."])
        yield "\n".join([*lines, *_blocks(draft.usual)])


def _blocks(checks: Iterable[Check]) -> Iterator[str]:
    for check in checks:
        name = quoted(shorten(check.name, LONGEST_NAME))
        yield INDENT + call_lines("with trial.check", [name], ":", depth=1)
        yield from (INDENT * 2 + statement for statement in check.statements)


def _comments(paragraphs: Iterable[str]) -> list[str]:
    return [INDENT + line for line in comments(paragraphs, WIDTH)]


def slug(text: str, most_words: int = 7) -> str:
    letters = unicodedata.normalize("NFKD", text.replace("'", "")).encode("ascii", "ignore")
    return "_".join(re.findall(r"[a-z0-9]+", letters.decode().lower())[:most_words])[:56].strip("_")


def _name(text: str, taken: set[str], most_words: int = 7) -> str:
    name = first = f"test_{slug(text, most_words) or 'message'}"
    while name in taken:
        name = f"{first}_{int(name.removeprefix(first)[1:] or 1) + 1}"
    taken.add(name)
    return name
