"""The owner of a run in this process: from its options to stored, graded trials and a summary."""

import contextlib
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from evalpyramid._engine.accounting import Selection, Sitting, UnmetFaults, account
from evalpyramid._engine.budget import Budget
from evalpyramid._engine.inputs import InputLog
from evalpyramid._engine.keys import keys_that_are_set
from evalpyramid._engine.modes import Mode, Reused, Work
from evalpyramid._engine.plan import Plan
from evalpyramid._engine.played import Played, Trouble
from evalpyramid._engine.project import git_state
from evalpyramid._engine.recordings import Recordings
from evalpyramid._engine.replay import Replayed
from evalpyramid._engine.resume import Regraded, Resumed
from evalpyramid._engine.reuse import Today
from evalpyramid._engine.scheduler import Scheduler
from evalpyramid._environment.log import late_calls
from evalpyramid._errors import Error, NoStore
from evalpyramid._gate.baseline import Baseline, why_no_bar
from evalpyramid._gate.lookup import load_baseline
from evalpyramid._gate.results import TaskFigures, read_task
from evalpyramid._gate.summary import Summary, summarize
from evalpyramid._gate.wobble import wobble
from evalpyramid._introspection import portable
from evalpyramid._introspection.watching import Watch
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import PYTEST_CHECK, CheckResult, Grade, Outcome, decide_outcome
from evalpyramid._records.runs import Grading, Policy, Problem, RunRecord, Skip
from evalpyramid._records.values import fingerprint
from evalpyramid._running import logs
from evalpyramid._running.runner import watchdog
from evalpyramid._settings import Settings, load_settings, store_folder
from evalpyramid._store import new_run_id
from evalpyramid._store.runs import now
from evalpyramid._store.store import Store
from evalpyramid._store.tallies import Tally
from evalpyramid._tasks.declaration import REPLAYED
from evalpyramid._tasks.task import Task

_MOST_NOTES = 12


@dataclass(frozen=True)
class Invocation:
    """How the tests were started."""

    root: Path
    directory: Path
    arguments: Sequence[str]
    options: Mapping[str, Any]  # our flags that were given
    shared_run: str | None = None  # in a worker: the run that it shares with the others
    processes: int = 1
    shows_output: bool = False  # what trials print also reaches the terminal
    debugs: bool = False  # the errors of checks are kept, for a debugger


class Display(Protocol):
    """Whoever shows the user how the run is going."""

    def graded(self, outcome: Outcome) -> None: ...

    def waiting(self) -> None: ...

    def say(self, news: str) -> None: ...


class Run:
    """Its life: `open`; `start` and `wait`, or `grade_now`, for each test; `close`; and `finish`.

    Under xdist each worker has one and closes it, and the controller's finishes the run.
    """

    def __init__(
        self, invocation: Invocation, display: Display, watch: Watch, id: str | None = None
    ) -> None:
        self.invocation = invocation
        self.failure: str | None = None  # why no task can be run
        self.errors: dict[str, BaseException] = {}  # by task: the first, for a debugger
        self._troubles: dict[str, dict[int, list[Trouble]]] = defaultdict(dict)  # by task and trial
        self._display = display
        self._watch = watch
        self._store: Store | None = None
        self._plan: Plan | None = None
        self._scheduler: Scheduler | None = None
        self._reopened = invocation.shared_run is not None  # the controller does it for workers
        self._notes: dict[str, None] = {}
        self.untried: list[Skip] = []  # tasks that it has no trials of, and may run none for
        self.unmet = UnmetFaults()
        self._passes: Counter[str] = Counter()
        self._last_grade: Grade | None = None
        self._capturing = contextlib.ExitStack()

        self._profile = invocation.options.get("profile")
        self.settings = self._load_settings()
        self.mode = self._choose_mode(invocation.shared_run)
        if (earlier := self.mode.earlier) and earlier.profile and not self._profile:
            self._profile = earlier.profile
            self.settings = self._load_settings()
            self.mode = self._choose_mode(earlier.id)
        if earlier and self.mode.is_replay:
            # A debugger can attend to only one trial.
            alone = invocation.debugs or self.mode.about()["only_trial"]
            concurrency = 1 if alone else self.settings.concurrency
            self.settings = replace(self.settings, seed=earlier.given_seed, concurrency=concurrency)
        continued = self.mode.continued
        self.id = continued.id if continued else invocation.shared_run or id or new_run_id()
        self.budget = Budget(self.settings.budget, processes=invocation.processes)

    def _load_settings(self) -> Settings:
        given = {k: value for k, value in self.invocation.options.items() if k != "profile"}
        return load_settings(self.invocation.root, profile=self._profile, overrides=given)

    def _choose_mode(self, shared: str | None) -> Mode:
        root, ignored = self.invocation.root, self.settings.ignore_changes
        self.today = Today(root, InputLog(root, self._watch, ignored), ignored)
        if self.settings.cluster:
            self.today.inputs.runs_elsewhere()
        return _mode_of(self.settings, self.open_store, self.today, shared)

    def open_store(self, *, create: bool = False) -> Store:
        if self._store is None:
            self._store = Store(store_folder(self.invocation.root), create=create)
        return self._store

    def open_store_of_recorded(self) -> Store:
        """The one in which a task's `recorded=` names a run."""
        return self.open_store()

    @property
    def is_stored(self) -> bool:
        """By this process or by a worker."""
        try:
            return self.open_store().runs.find(self.id) is not None
        except NoStore:
            return False

    @property
    def has_gate(self) -> bool:
        """Whether the user has asked for a decision, and not merely has tasks."""
        asked = self.invocation.options or self.settings.baseline
        return bool(asked) or self.settings.policy(Policy()) != Policy()

    @property
    def is_open(self) -> bool:
        return self._plan is not None

    @property
    def has_begun(self) -> bool:
        return self._scheduler is not None

    @property
    def plan(self) -> Plan:
        assert self._plan is not None
        return self._plan

    @property
    def stopped(self) -> str | None:
        return self._scheduler.stopped if self._scheduler else None

    def note(self, text: str | None) -> None:
        if text and len(self._notes) < _MOST_NOTES:
            self._notes[text] = None

    def _policy(self, base: Policy) -> Policy:
        settings = self.settings
        policy, reuses = settings.policy(base), settings.reuse and self.mode.earlier is None
        if reuses and not settings.baseline:
            raise Error("--eval-reuse needs a run's recordings. Add --eval-baseline RUN.")
        # A run that was played on a baseline stays with it, though its name may have moved on.
        if settings.baseline and not base.reuses:
            store, folder = self.open_store(), self.invocation.directory
            found = load_baseline(
                store, settings.baseline, folder, self.id, settings.name, live=reuses
            )
            policy.baseline = found.to_json()
            policy.recordings = found.run if reuses else policy.recordings
            if why := why_no_bar(found, policy):
                raise Error(why)
        return policy

    @cached_property
    def baseline_trials(self) -> dict[str, int]:
        """Under reuse, by task. One that declares no number of trials has as many."""
        if not self.settings.reuse or self.mode.earlier:
            return {}
        self.open_store(create=True)
        baseline = Baseline.from_json(self._policy(Policy()).baseline)
        return {task: baseline.comparable(task).trials for task in baseline.tasks}

    def reopen(self) -> None:
        """Take up a stored run. Gate options that are not given again stay as they were."""
        if isinstance(self.mode, Resumed) and not self._reopened:
            self._reopened = True
            store = self.open_store()
            last = store.runs.grading(self.id)
            policy = self._policy(last.policy)
            with store.transaction():
                store.runs.make_latest(self.id)
                self.mode.reopen(last, policy, self.invocation.root)

    def open(self, tasks: Sequence[Task], selection: Selection) -> None:
        """Write the plan down. Raises, with nothing stored, if the gate could never be met."""
        if not tasks and not self.mode.calls_agents:
            raise Error(
                f"None of the tasks of run {self.id} is selected, so there is nothing to "
                "re-grade. To grade imported trials, write a task with recorded=."
            )
        store = self.open_store(create=True)
        self.reopen()
        with store.transaction(writes=False):  # another worker may be storing the run right now
            exists = store.runs.find(self.id)
            policy = store.runs.grading(self.id).policy if exists else self._policy(Policy())
        kept = next((task for task in tasks if task.job and task.job.replay), None)
        if kept and policy.confidence is not None and not policy.reuses:
            raise Error(
                f"{kept.record.name} plays a recording, which is no evidence at a stated "
                f"confidence. Add -m 'not {REPLAYED}', and run such tasks without a confidence."
            )
        plan = Plan(store, self.id, self.mode, policy, tasks, self.settings)
        if policy.reuses:
            plan.recordings = Recordings(store, policy, self.settings, self.today)
            for note in plan.recordings.notes(plan.tasks) if self.mode.calls_agents else ():
                self.note(note)
        if isinstance(self.mode, Resumed):
            with store.transaction():
                for note in self.mode.adopt(tasks):
                    self.note(note)
                if (record := store.runs.get(self.id)).partial is None:
                    store.runs.update(replace(record, partial=selection.partial))
        else:
            if not self.mode.is_replay:
                plan.refuse_unreachable(sequential=plan.wants_draws)
            self._create(store, plan, selection)
        for task in tasks:
            self.note(task.job.agent.doubt if task.job else None)
        self._plan = plan

    def _create(self, store: Store, plan: Plan, selection: Selection) -> None:
        invocation, seed = self.invocation, self.settings.seed
        commit, dirty, branch = git_state(invocation.root)
        inputs = sorted((task.id, task.fingerprints.get("input", "")) for task in plan.records)
        record = RunRecord(
            self.id,
            now(),
            self.settings.name,
            root=str(invocation.root),
            directory=str(invocation.directory),
            arguments=list(invocation.arguments),
            commit=commit,
            dirty=dirty,
            branch=branch,
            fingerprint=fingerprint(inputs),
            profile=self._profile,
            partial=selection.partial,
            seed=random.SystemRandom().getrandbits(32) if seed is None else seed,
            records=self.settings.record,
            given_seed=seed,
            keys=keys_that_are_set(),
        )
        record = replace(record, **self.mode.about())
        today = self.today
        tasks = [*plan.tasks, *plan.attack_tasks]
        files, stamps = today.files, today.stamps(tasks)
        linked = tasks if self.mode.is_replay else plan.tasks  # attacks are never reused
        sources, notes = self.mode.link(self.id, linked, plan.policy)
        for note in notes:
            self.note(note)
        used = today.inputs.now()
        for source in sources:
            used.add(today.inputs.carried_over(source))
        with store.transaction():
            if store.runs.add(record):  # unless another worker was first
                store.runs.add_grading(self.id, Grading(now(), plan.policy, commit))
                store.runs.save_tasks(self.id, [task.record for task in tasks])
                store.project_files.put(self.id, files, run=self.id)
                forms = portable.forms_of((files or {}).values())
                store.portable_files.put(self.id, forms, run=self.id)
                store.inputs.put(self.id, vars(used), run=self.id)
                store.stamps.put(self.id, stamps, run=self.id)
                files_of_tasks = today.task_files(one.id for one in plan.records)
                store.task_files.put(self.id, files_of_tasks, run=self.id)
                chosen = {"paths": selection.paths, "left_out": selection.left_out}
                store.selections.put(self.id, chosen, run=self.id)
                if plan.policy.baseline:
                    store.baselines.put(plan.policy.baseline["run"], True)

    def save(self, task: Task) -> None:
        """A task that turned up, or told more of itself, only when its test ran."""
        self.open_store().runs.save_tasks(self.id, [task.record])

    def expect_failure(self, task: Task) -> None:
        if not task.expected_to_fail:
            task.expect_failure()
            self.save(task)

    def start(self, tasks: Sequence[Task], obstacle: str | None = None) -> Scheduler:
        """These tasks may run now. `obstacle` says what holds back the others, if anything."""
        if self._scheduler is None:
            if self.invocation.shared_run:
                obstacle = "xdist shares the tasks out in advance"
            elif not all(task.job for task in self.plan.tasks):
                obstacle = "ordinary tests and recorded tasks cannot be asked for more trials"
            elif sum(not t.record.is_attack for t in tasks) < len(self.plan.tasks) and not obstacle:
                obstacle = "an earlier task was skipped, or could not be set up"
            if not self.mode.is_replay:
                self.note(self.plan.settle(obstacle, shared=bool(self.invocation.shared_run)))
            calls_agents = self.mode.calls_agents
            settings = self.settings if calls_agents else replace(self.settings, cluster=None)
            store = self.open_store()
            self._scheduler = Scheduler(store, self.id, settings, self.plan, self.budget, self)
            self._scheduler.trials_left = self._take_stock()
        self.plan.add(tasks)
        return self._scheduler

    def _take_stock(self) -> int | None:
        """Read what other sittings and processes have used. Gives the trials that are left."""
        cap = None if self.plan.draws else self.plan.policy.max_trials
        tallies = self._update_spent() if cap is not None or self.budget.limit else []
        if cap is None:
            return None
        left = max(0, cap - sum(t.trials for t in tallies if not t.reused and not t.superseded))
        needed = sum(task.record.trials for task in self.plan.tasks if not task.source)
        needed += len(self.plan.attack_tasks) * (1 + self.settings.attack_trials)
        # Where the run cannot finish, each process has a share.
        processes = self.invocation.processes
        return left // processes if processes == 1 or needed > cap else None

    def _update_spent(self) -> list[Tally]:
        tallies = self.open_store().tallies.of_run(self.id, attacks=True)
        ran = [t.paid.known_usd for t in tallies if self.mode.calls_agents]
        spent = sum(t.grading.known_usd for t in tallies) + sum(ran)
        self.budget.spent = max(self.budget.spent, spent)
        return tallies

    def wait(self, tasks: Sequence[Task], *, others_run_on: bool) -> None:
        """Returns once these tasks are complete, or the run has stopped."""
        waiting = [task.record.id for task in tasks]

        def done() -> bool:
            while waiting and not self.plan.is_open(waiting[-1]):
                waiting.pop()
            return not waiting

        if not done():
            self._capturing.enter_context(logs.captured(echo=self.invocation.shows_output))
            self._work_until(done)
        if not others_run_on:
            self.stop_capturing()
            self.start(()).stop_isolating()

    def stop_capturing(self) -> None:
        self._capturing.close()

    def _work_until(self, done: Callable[[], bool]) -> None:
        def updated_and_done() -> bool:
            self._update_spent()  # other processes spend from the same budget
            return done()

        shares_budget = self.invocation.processes > 1 and self.budget.limit is not None
        self.start(()).work_until(updated_and_done if shares_budget else done)

    def work_for(self, task: Task, number: int) -> Work | None:
        """What one trial of an ordinary test still needs."""
        entry = next(self.open_store().tallies.entries(self.id, task.record.id, number), None)
        return self.mode.work(task, number, entry)

    def pay_for(self, evidence: Evidence) -> Evidence:
        self.start(()).pay_for(evidence)
        return self.open_store().trials.as_stored(evidence)

    def hand_in(self, work: Work, played: Played) -> None:
        """Returns once a trial that its test has played is graded, or the run has stopped."""
        self.grade_now(lambda scheduler: scheduler.hand_in(work, played))

    def grade_now(self, hand_over: Callable[[Scheduler], None]) -> Grade | None:
        """The grade of the trial that is handed over. None if the run stopped first."""
        self._last_grade = None
        hand_over(self.start(()))
        self._work_until(lambda: self._last_grade is not None)
        return self._last_grade

    def played(self, work: Work, played: Played) -> None:
        if played.troubles:
            self._troubles[work.task.record.id][work.number] = played.troubles
        if played.reads:
            self.today.inputs.absorb(played.reads)
        if played.learnt:
            vars(work.task.record).update(played.learnt)
            self.save(work.task)

    def take_troubles(self, task: Task, numbers: Sequence[int] | None) -> list[Trouble]:
        """Of these trials, or of all."""
        by_trial = self._troubles[task.record.id]
        return [one for number in numbers or sorted(by_trial) for one in by_trial.pop(number, ())]

    def grade_of(self, task: Task, number: int) -> Grade | None:
        trial = self.open_store().trials.find(self.id, task.record.id, number)
        return trial.grade if trial else None

    def fail_trial(self, task: Task, number: int, why: str, *, in_tear_down: bool = True) -> None:
        """pytest failed the test of a trial after it was graded, as a fixture's tear-down can."""
        store = self.open_store()
        trial = store.trials.find(self.id, task.record.id, number)
        if not trial or not trial.grade or trial.evidence.failure:
            return
        # A tear-down's failure is kept beside any other, which a re-grade might lift.
        if in_tear_down or trial.grade.outcome in ("passed", "pending"):
            checks = [*trial.grade.checks, CheckResult(PYTEST_CHECK, "fail", message=why)]
            store.grades.add_all(
                store.runs.grading(self.id).number, {trial.id: decide_outcome(checks)}
            )

    def storing(self, *, last: bool = False) -> None:
        if self.mode.calls_agents:
            self.today.inputs.save(self.open_store(), self.id, last=last)

    def graded(self, work: Work, grade: Grade) -> None:
        self._passes[work.task.record.id] += grade.outcome == "passed"
        self._last_grade = grade
        self._display.graded(grade.outcome)

    def raised(self, work: Work, error: BaseException) -> None:
        if self.invocation.debugs:
            self.errors.setdefault(work.task.record.id, error)

    def waiting(self) -> None:
        self._display.waiting()

    def told(self, news: str) -> None:
        self.note(news)
        self._display.say(news)

    def passed_all(self, task: Task) -> bool:
        """Without asking the store, which would be slow for thousands of small tasks."""
        return self._passes[task.record.id] == task.record.trials and not self.plan.is_sequential

    def figures(self, task: Task) -> tuple[TaskFigures, list[Tally]]:
        return read_task(
            self.open_store(), self.id, task.record, sequential=self.plan.is_sequential
        )

    def missed(self, task: TaskFigures) -> float | None:
        """The rate that a task has missed. Under a confidence, only the gate's test can tell."""
        required = self.plan.policy.required_of(task.record)
        observable = required == 1 or self.plan.policy.confidence is None
        return required if observable and task.misses(required) else None

    def close(self) -> None:
        """End this process's trials, and store what it has to say."""
        if not self.is_open:
            return
        try:
            if self._scheduler:
                self._scheduler.close()
                self.storing(last=True)
        finally:
            for notes in (watchdog.warnings, late_calls):
                while notes:
                    self.note(notes.popleft())
            with self._amending() as grading:
                grading.notes = list(dict.fromkeys([*grading.notes, *self._notes]))
                grading.skips += [s for s in (*self.untried, *self.unmet) if s not in grading.skips]
                grading.stopped = grading.stopped or self.stopped or self.failure

    def add_problem(self, problem: Problem) -> None:
        """At once, so that a kill and a resume cannot lose it."""
        with self._amending() as grading:
            grading.problems.append(problem)

    def finish(self, sitting: Sitting) -> None:
        with self._amending() as grading:
            account(store := self.open_store(), self.id, self.mode, grading, sitting)
            base = grading.policy.baseline and store.runs.find(grading.policy.baseline["run"])
            note = wobble(store, store.runs.get(self.id)) or (base and wobble(store, base))
            grading.notes += [note] if note and note not in grading.notes else []

    def summarize(self) -> Summary:
        store = self.open_store()
        return summarize(store, store.runs.get(self.id))

    @contextlib.contextmanager
    def _amending(self) -> Iterator[Grading]:
        """In one transaction, since each worker may have something to add."""
        store = self.open_store()
        with store.transaction():
            yield (grading := store.runs.grading(self.id))
            store.runs.save_grading(self.id, grading)

    def release(self) -> None:
        self.stop_capturing()
        if self._store:
            self._store.close()


def _mode_of(
    settings: Settings, open_store: Callable[[], Store], today: Today, shared: str | None
) -> Mode:
    """`shared` is the id of the run, where another process has chosen it."""
    if settings.regrade and (settings.resume or settings.retry_errors):
        raise Error("--eval-regrade calls no agent, so it cannot also resume. Do one at a time.")
    reference = settings.regrade or settings.resume or ("latest" if settings.retry_errors else None)
    if settings.replay and (reference or settings.changed):
        raise Error("--eval-replay cannot also resume, re-grade or reuse a run. Do one at a time.")
    if settings.reuse and settings.changed and not reference:
        raise Error("--eval-reuse and --eval-changed each choose what is run. Use one of them.")
    if settings.replay:
        return Replayed(settings, open_store, today)
    if reference is None:
        return (Reused if settings.changed else Mode)(settings, open_store, today)
    run = open_store().runs.get(shared or reference)
    if run.origin == "import":
        raise Error(
            f"Run {run.id} was imported, so it has no tests to go on with. To grade its "
            f"trials, write a task with recorded={run.name or run.id!r}."
        )
    if run.replay_of and not settings.regrade:
        raise Error(f"Run {run.id} is a replay. Play it again: --eval-replay {run.replay_of}")
    return (Regraded if settings.regrade else Resumed)(settings, open_store, today, run)
