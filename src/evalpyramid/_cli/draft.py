"""`evalpyramid init --agent`: try the agent, show what it did, and write its first suite."""

import itertools
import json
import os
import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from evalpyramid._cli.common import new_page, open_store, print_page, tell
from evalpyramid._drafting.cases import CaseWriter, prompts_of
from evalpyramid._drafting.connection import Target, read_target
from evalpyramid._drafting.suite import UNFINISHED, Test, draft_tests, slug, suite_source
from evalpyramid._drafting.trying import Tried, trying
from evalpyramid._errors import Error
from evalpyramid._importers.cases import load_cases
from evalpyramid._importers.scrubbing import Scrubber
from evalpyramid._models.model import Model
from evalpyramid._models.usage import price
from evalpyramid._records.cases import says_critical
from evalpyramid._records.describe import counted, dollars, printable, shorten
from evalpyramid._records.evidence import Evidence, total_cost, total_tokens
from evalpyramid._records.secrets import REDACTED, redactor
from evalpyramid._records.values import Json, as_text, is_missing, plain
from evalpyramid._reports.text import Page
from evalpyramid._settings import find_root, load_settings

_MOST_MESSAGES = 20
_NO_PRICE = ". No price is known at that address: set one in [tool.evalpyramid.prices]."
_NOT_SEEN = (
    "To be seen, an agent must ask its model over HTTP: a command at the address in its "
    "provider's variable, and a service at the model_url that it is sent."
)


@dataclass
class Request:
    """What `init --agent` was asked for."""

    agent: str
    messages: list[str]
    cases: Path | None
    run: str | None
    forbidden: list[str]
    trials: int
    model: Model | None
    output: Path  # a file, or the folder to name one in


def draft_suite(request: Request) -> int:
    target = read_target(request.agent, find_root())
    if _secret_in(request.agent):
        raise Error(
            "--agent holds what looks like a secret, which would be written into the test. Make "
            "the agent with ep.command_agent or ep.http_agent in a module, and give MODULE:NAME."
        )
    messages, path = _messages(request), _free_path(request.output, target)
    if request.model:
        request.model.prepare()
    if not _may_run(request, len(messages)):
        print("Nothing was run.")
        return 0
    path.parent.mkdir(parents=True, exist_ok=True)
    with trying(target, request.forbidden, path.parent.resolve(), tell) as trier:
        trier.try_all(messages, request.trials)
    tests = draft_tests(messages, request.forbidden)
    for test in tests:  # these quote errors
        test.draft.warnings = _scrubbed(test.draft.warnings)
        test.unfinished = _scrubbed(test.unfinished)
    _show(tests, trier.scripted)
    cases, code = None, 0
    try:
        if request.model:
            cases, code = _write_cases(request.model, messages, request.forbidden, _cases_of(path))
    finally:  # the trials have been paid for
        _create(path, suite_source(trier.connection, tests, request.forbidden, cases))
    _show_next(path, tests, request.model if cases else None)
    return code


def _scrubbed(value: Json) -> Json:
    return Scrubber(value, redactor, personal=False).scrub(value)


def _secret_in(value: Json) -> bool:
    return REDACTED in repr(_scrubbed(value))


def _messages(request: Request) -> list[Tried]:
    if not all(text.strip() for text in request.messages):
        raise Error("--try is empty. Give it a message, as a user would write it.")
    found = [Tried(text) for text in request.messages]
    for case in load_cases(request.cases.resolve()) if request.cases else ():
        severity = "critical" if says_critical(case) else case.get("severity")
        found.append(Tried(case["input"], str(case["id"]), severity))
    if any(_secret_in(one.input) for one in found):
        raise Error(
            "A message holds what looks like a secret, which would be written into the test. "
            "Leave it out."
        )
    found += _messages_of(request.run) if request.run else []
    found = _each_once(found)
    if not found:
        raise Error('Give it a message to try, as --try "Where is order 42?", --cases or --run.')
    if len(found) > _MOST_MESSAGES:
        tell(f"Of {len(found):,} messages, only the first {_MOST_MESSAGES} are tried.")
    return found[:_MOST_MESSAGES]


def _each_once(messages: list[Tried]) -> list[Tried]:
    by_input: dict[str, Tried] = {}
    for one in messages:
        kept = by_input.setdefault(json.dumps(one.input), one)
        kept.name = kept.name or one.name
        if one.severity == "critical" or not kept.severity:
            kept.severity = one.severity
    return [*by_input.values()]


def _messages_of(run: str) -> list[Tried]:
    """Those that led to other tools come first."""
    by_tools: dict[frozenset[str], list[Tried]] = {}
    with open_store() as store:
        record = store.runs.get(run)
        for task in store.runs.tasks(record.id)[: _MOST_MESSAGES * 25]:
            for trial in itertools.islice(store.trials.of_task(record.id, task.id), 1):
                said = [plain(t.message) for t in trial.evidence.turns if not is_missing(t.message)]
                said = said[:1]  # the rest answered replies that the agent may not give again
                if said and said[0] and not _secret_in(said):
                    tools = frozenset(call.name for call in trial.evidence.calls)
                    by_tools.setdefault(tools, []).append(Tried(said[0]))
    if not by_tools:
        raise Error(f"Run {record.id} has no user's message that is free of secrets. Use --try.")
    return [one for some in itertools.zip_longest(*by_tools.values()) for one in some if one]


def _cases_of(test: Path) -> Path:
    return test.with_name(f"{test.stem.removeprefix('test_')}_cases.json")


def _free_path(output: Path, target: Target) -> Path:
    if output.suffix == ".py":
        for path in (output, _cases_of(output)):
            if os.path.lexists(path):
                raise Error(f"{path} exists already. Name another file with --output.")
        return output
    if output.suffix and not output.is_dir():
        raise Error(f"--output is {output}, but it must be a .py file or a folder.")
    numbers = itertools.chain([""], (f"_{number}" for number in itertools.count(2)))
    paths = (output / f"test_{slug(target.name) or 'agent'}_evals{n}.py" for n in numbers)
    return next(one for one in paths if not any(map(os.path.lexists, (one, _cases_of(one)))))


def _create(path: Path, text: str) -> None:
    with path.open("x", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)


def _may_run(request: Request, messages: int) -> bool:
    page, trials = new_page(), request.trials
    page.paragraph(
        f"{request.agent} will really run, with its real model and its real tools: {trials} "
        f"times for {'its message' if messages == 1 else f'each of {messages} messages'}, and "
        f"{trials} more where its calls vary."
    )
    if request.forbidden:
        page.paragraph(f"Stopped if its model asks for them: {', '.join(request.forbidden)}.")
    else:
        page.paragraph("No tool is forbidden. --forbid TOOL stops one before it runs.")
    print_page(page)
    sys.stdout.flush()
    if not (sys.stdin and sys.stdin.isatty()):
        return True
    try:
        return input("Go on? [y/N] ").strip().lower() in ("y", "yes")
    except EOFError:
        return False


def _show(tests: list[Test], scripted: str | None) -> None:
    page = new_page()
    page.line()
    trials = [trial.evidence for test in tests for trial in test.tried.trials]
    for label, text in _seen(trials, scripted):
        page.paragraph(text, first=label.ljust(8))
    for test in tests:
        _show_test(page, test)
    print_page(page)
    sys.stdout.flush()


def _seen(trials: list[Evidence], scripted: str | None) -> Iterator[tuple[str, str]]:
    if scripted:
        yield "Agent", f"{scripted} is scripted"
    models = [call.model for one in trials for call in one.model_calls]
    models += [usage.model for one in trials for usage in one.agent_usage if not one.model_calls]
    yield "Model", ", ".join(dict.fromkeys(filter(None, models))) or f"none was seen. {_NOT_SEEN}"
    called = dict.fromkeys(call.name for one in trials for call in one.calls)
    idle = dict.fromkeys(t.name for one in trials for t in one.tools if t.name not in called)
    if called or idle:
        never = f"; never called: {', '.join(idle)}" if idle else ""
        yield "Tools", (", ".join(called) or "none called") + never
    tokens = [*filter(None, (total_tokens(one.agent_usage) for one in trials))]
    span = " to ".join(f"{n:,}" for n in sorted({min(tokens), max(tokens)})) if tokens else ""
    cost = total_cost([usage for one in trials for usage in one.usage])
    text = f"{dollars(cost)} for {len(trials):,} trials" + (span and f", of {span} tokens each")
    yield "Cost", text + (_NO_PRICE if cost is None and len(tokens) == len(trials) else "")


def _show_test(page: Page, test: Test) -> None:
    tried, draft = test.tried, test.draft
    page.gap()
    message = " ".join(shorten(as_text(tried.input), 70).split())
    page.line((message, "bold"), (f"  {counted(len(tried.trials), 'trial')}", "dim"))
    for check in draft.checks:
        page.paragraph(check.name, first="  ✓ ")
    for check in draft.usual:
        page.paragraph(f"usually {check.name}", first="  ✓ ")
    for note in draft.varied:
        page.paragraph(note, first="  ~ ", style="dim")
    for note in filter(None, (*draft.warnings, test.unfinished)):
        page.paragraph(note, first="  ! ", style="yellow")
    for evidence in tried.usable[:1] if test.unfinished else ():
        page.paragraph(f"It replied: {shorten(as_text(evidence.reply), 200)}", first="    ")


def _write_cases(
    model: Model, messages: list[Tried], forbidden: list[str], path: Path
) -> tuple[str | None, int]:
    """The name of the file, if there is one, and the exit code."""
    trials = [trial.evidence for one in messages for trial in one.trials]
    called = {call.name for one in trials for call in one.calls}
    tools = {tool.name: tool for one in trials for tool in one.tools if tool.name not in called}
    writer, code = CaseWriter(model, [as_text(one.input) for one in messages], tell), 0
    prompt = prompts_of([one.trials[0].evidence for one in messages])
    tell(f"\n{model.name} is writing cases from the agent's prompt and tools.")
    try:
        writer.write(prompt, [*tools.values()], forbidden)
    except Error as error:
        tell(f"evalpyramid: {model.name} could not write all the cases. {error}")
        code = 2
    if not writer.cases:
        print("It wrote no case.")
        return None, code
    _create(path, json.dumps(writer.cases, indent=2, ensure_ascii=False) + "\n")
    costs = [price(usage, load_settings(find_root()).prices) for usage in writer.usage]
    cost = dollars(None if None in costs else sum(filter(None, costs)))
    written = counted(len(writer.cases), "model-written case")
    print(printable(f"Wrote {written} to {path}. Cost: {cost}."))
    return path.name, code


def _show_next(path: Path, tests: list[Test], model: Model | None) -> None:
    page, command = new_page(), f"pytest {shlex.quote(str(path))}"
    page.line()
    page.paragraph(
        f"Wrote {path}. Its checks describe what the agent does, and not what it should do, so "
        "read them."
    )
    said = [test.tried.input for test in tests]
    found = Scrubber([said, path.read_text("utf-8")], redactor, personal=True).counts
    if found:
        page.paragraph(f"Before you commit it, look for private details: {', '.join(found)}.")
    if any(test.unfinished for test in tests):
        page.paragraph(f'It blocks until you fill in each "{UNFINISHED}".', style="yellow")
    if model:
        page.paragraph(
            "The model-written cases have not been run, and would use the real tools. Correct or "
            f"delete each, remove their test's skip mark, and add --eval-judge {model.name}."
        )
    page.heading("Next")
    page.table(
        [[command, "run the suite"], ["evalpyramid audit", "would it catch a broken agent?"]],
        indent=2,
    )
    print_page(page)
