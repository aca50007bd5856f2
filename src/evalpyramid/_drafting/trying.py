"""Running the agent as its suite will: under the project's pytest, from the suite's folder.

The trials go to a store that is thrown away, so that no gate, baseline or history sees them.
"""

import contextlib
import functools
import json
import os
import re
import signal
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evalpyramid._drafting import connection
from evalpyramid._drafting.checks import calls_vary
from evalpyramid._drafting.connection import Connection, Target
from evalpyramid._drafting.first_trial import Restrained
from evalpyramid._engine.relaunch import ask_pytest
from evalpyramid._engine.run import Run
from evalpyramid._errors import Error
from evalpyramid._grading.forbidden import why_unseen
from evalpyramid._introspection.functions import is_users
from evalpyramid._models.completion import Notify
from evalpyramid._records.describe import counted
from evalpyramid._records.evidence import Evidence, known_cost
from evalpyramid._records.runs import TrialRecord
from evalpyramid._records.source import literal
from evalpyramid._records.values import Json
from evalpyramid._settings import Settings
from evalpyramid._store.store import Store
from evalpyramid._traces.recorded import messages_of

_KEPT_SETTINGS = ("concurrency", "timeout", "prices", "allow_secrets_in", "ignore_fixtures")
_LARGE_PACKAGE = 200  # modules
_COMMAND_HINT = (
    "A command reads the turn as JSON, or takes {message} as an argument, and inherits only the "
    "providers' keys. For more, put an ep.command_agent(...) in a module, and give MODULE:NAME."
)
_SERVICE_HINT = (
    "For another body, header or reply, put an ep.http_agent(...) in a module, and give "
    "MODULE:NAME."
)
_FILE = "from evalpyramid._drafting.trying import declare\n\ndeclare(globals(), {scratch})\n"
_TASK = """

@ep.task(cases={cases}, agent={agent}, forbidden={forbidden}, isolate=True)
def test_try(trial):
    _note_late_imports()
    assert trial.ended
"""


@dataclass
class Tried:
    """One message, and its trials."""

    input: Json
    name: str | None = None
    severity: str | None = None
    trials: list[TrialRecord] = field(default_factory=list)

    @property
    def usable(self) -> list[Evidence]:
        return [trial.evidence for trial in self.trials if not trouble_of(trial)]

    @property
    def troubles(self) -> list[str]:
        return [*filter(None, map(trouble_of, self.trials))]


def trouble_of(trial: TrialRecord) -> str | None:
    """Why it says nothing of what the agent usually does."""
    evidence = trial.evidence
    if failure := evidence.failure:
        return f"The {failure.who} erred ({failure.kind}): {failure.message}"
    if error := next((call.error for call in evidence.model_calls[-1:]), None):
        return f"Its last model call failed, and it replied all the same: {error}"
    checks = trial.grade.checks if trial.grade else []
    failed = (check for check in checks if check.verdict != "pass")
    return next((f'"{check.name}" did not pass. {check.message}' for check in failed), None)


class Trier:
    """Each round is a new process, so a value that is made on import is seen to vary."""

    connection: Connection  # once a round has run

    def __init__(
        self, target: Target, forbidden: list[str], file: Path, scratch: Path, notify: Notify
    ) -> None:
        self.scripted: str | None = None
        self._target = target
        self._forbidden = forbidden
        self._file = file
        self._scratch = scratch
        self._notify = notify
        self._spent = 0.0

    def try_all(self, messages: list[Tried], trials: int) -> None:
        """It stops early if the agent does not work, or a forbidden tool would not be stopped."""
        first = messages[:1] if self._forbidden else messages
        self._run(first, 1, is_first=True)
        if self._target.command and _took_the_json(first[0].trials[0].evidence):
            self._target = replace(self._target, reads_text=True)
            for one in first:
                one.trials.clear()
            self._run(first, 1, is_first=True)
        self._require_working(first)
        late = sorted(path.name.removeprefix("late-") for path in self._scratch.glob("late-*"))
        self._target = replace(self._target, late_imports=late)
        self._run(messages[len(first) :], 1)
        self._run(messages, trials - 1)
        self._run([one for one in messages if calls_vary(one.usable)], trials)

    def _require_working(self, messages: list[Tried]) -> None:
        evidence = messages[0].trials[0].evidence
        unseen = (why_unseen(evidence, tool) for tool in self._forbidden)
        if not evidence.failure and (why := next(filter(None, unseen), None)):
            stopped = evidence.stopped_at
            how = f"stopped before {stopped} ran" if stopped else "run once"
            raise Error(f"It was {how}, and nothing was written: {why}")
        if not any(one.usable or one.trials[0].evidence.stopped_at for one in messages):
            where = _users_lines(evidence.failure.traceback) if evidence.failure else ""
            target = self._target
            hint = _COMMAND_HINT if target.command else _SERVICE_HINT if target.url else ""
            said = filter(None, (messages[0].troubles[0], where, hint))
            raise Error("The first trial went wrong, so nothing was written. " + "\n".join(said))

    def _run(self, messages: list[Tried], trials: int, *, is_first: bool = False) -> None:
        """Adds that many trials to each."""
        if not messages:
            return
        self._notify(f"Running {counted(len(messages) * trials, 'trial')}…")
        cases = [{"id": n, "input": one.input, "trials": trials} for n, one in enumerate(messages)]
        round = {"target": vars(self._target), "forbidden": self._forbidden, "cases": cases}
        (self._scratch / "round.json").write_text(json.dumps(round | {"is_first": is_first}))
        folder = self._scratch / "store"
        try:
            run = ask_pytest(
                "trying",
                {"spent": self._spent},
                [str(self._file), "-q", "--tb=short"],
                Path.cwd(),
                {**os.environ, "EVALPYRAMID_STORE": str(folder), "GITHUB_STEP_SUMMARY": ""},
                "pytest could not try the agent, so nothing was written.",
            )
        finally:
            # An error in reaching the agent says more than pytest's account of it.
            for saved in self._scratch.glob("connection-*.json"):
                self.connection = connection.load(saved)
                saved.unlink()
        with Store(folder) as store:
            for task in store.runs.tasks(run):
                found = [*store.trials.of_task(run, task.id)]
                messages[task.case["id"]].trials += found
                self._spent += sum(known_cost(trial.evidence.usage) for trial in found)
                self.scripted = task.scripted_part


def _users_lines(trace: str) -> str:
    frames = re.finditer(r'^  File "(.*)", line .*(\n    .*)?', trace, re.MULTILINE)
    return "\n".join([frame[0] for frame in frames if is_users(frame[1])][-3:])


def _took_the_json(evidence: Evidence) -> bool:
    """Whether a command gave its model the whole turn, as if that were the message."""
    told = (m for call in evidence.model_calls[:1] for m in messages_of(evidence, call) or ())
    return any('"conversation_id": "' in one["content"] for one in told)


@contextlib.contextmanager
def _ending_as_on_ctrl_c() -> Iterator[None]:
    """Or a time limit would leave our file in the project, and the agent running."""
    numbers = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    with contextlib.ExitStack() as restoring:
        for number in numbers:
            if signal.getsignal(number) == signal.SIG_DFL:  # as it is not under nohup
                signal.signal(number, signal.default_int_handler)
                restoring.callback(signal.signal, number, signal.SIG_DFL)
        yield


@contextlib.contextmanager
def trying(target: Target, forbidden: list[str], folder: Path, notify: Notify) -> Iterator[Trier]:
    with _ending_as_on_ctrl_c(), tempfile.TemporaryDirectory() as scratch:
        file = folder / f"_evalpyramid_init_{os.urandom(4).hex()}.py"
        file.write_text(_FILE.format(scratch=ascii(scratch)))
        try:
            yield Trier(target, forbidden, file, Path(scratch), notify)
        finally:
            for written in (file, *folder.glob(f"__pycache__/{file.stem}.*")):
                written.unlink(missing_ok=True)


def declare(module: dict[str, Any], scratch: str) -> None:
    """Makes that module a test file, which reaches the agent by the very lines of the draft."""
    round = json.loads(Path(scratch, "round.json").read_text())
    saved = Path(scratch, f"connection-{os.getpid()}.json")  # a trial's process may come here too
    try:
        found = connection.connect(Target(**round["target"]), Path(module["__file__"]).parent)
    except Error as error:
        connection.save(error, saved)
        raise
    except (Exception, SystemExit) as error:
        lines = _users_lines(traceback.format_exc())
        why = f"The agent's module cannot be imported: {type(error).__name__}: {error}\n{lines}"
        connection.save(Error(why.strip()), saved)
        raise
    connection.save(found, saved)
    given = {name: literal(round[name]) for name in ("cases", "forbidden")}
    agent = f"_Restrained({found.agent})" if round["is_first"] else found.agent
    source = f"{found.source()}\n{_TASK.format(agent=agent, **given)}"
    module["_Restrained"] = Restrained
    saved.with_suffix(".py").write_text(source, encoding="utf-8")
    exec(compile(source, saved.with_suffix(".py"), "exec"), module)
    early = {name.partition(".")[0] for name in [*sys.modules]}
    module["_note_late_imports"] = functools.partial(_note_late_imports, early, scratch)


def _note_late_imports(early: set[str], scratch: str) -> None:
    """The large packages that only the trial has loaded, as ADK does litellm."""
    sizes = Counter(name.partition(".")[0] for name in [*sys.modules])
    for name, size in sizes.items():
        if name not in early and size >= _LARGE_PACKAGE:
            Path(scratch, f"late-{name}").touch()


class TryRun(Run):
    """It takes from the project's settings only how trials are run, and what they may cost."""

    def __init__(self, spent: float, *arguments: Any) -> None:
        self._spent = spent
        super().__init__(*arguments)

    def _load_settings(self) -> Settings:
        own = super()._load_settings()
        left = own.budget and max(own.budget - self._spent, 1e-9)
        return replace(Settings(budget=left), **{n: getattr(own, n) for n in _KEPT_SETTINGS})
