"""`evalpyramid plan`."""

from dataclasses import asdict, replace

from evalpyramid._cli.common import new_page, open_store, print_json, print_page
from evalpyramid._errors import Error, NoStore
from evalpyramid._gate.history import earlier_counts
from evalpyramid._gate.lookup import load_baseline
from evalpyramid._gate.results import read_results
from evalpyramid._gate.sequential import Demands, Prospect, Scenario, Simulator, refuse_unreachable
from evalpyramid._records.describe import counted, dollars, duration, percent
from evalpyramid._records.runs import Policy, TaskRecord
from evalpyramid._reports.text import Page, Piece
from evalpyramid._settings import (
    COUNT,
    POSITIVE,
    RATE,
    Settings,
    find_root,
    load_settings,
    settings_from_flags,
    validate,
)

_MOST_TASKS = 100_000
_HEADINGS = (
    *("true pass rate", "ship", "block", "undecided"),
    *("trials", "9 in 10 within", "time", "cost"),
)


def command(
    run: str | None = None,
    /,
    *,
    min_pass_rate: float | None = None,
    confidence: float | None = None,
    pass_rate: list[float] | None = None,
    tasks: int | None = None,
    max_trials: int | None = None,
    concurrency: int | None = None,
    seconds: float | None = None,
    cost: float | None = None,
    profile: str | None = None,
    json: bool = False,
) -> int:
    """Estimate the trials, time and dollars that a gate needs, and which agents get through.

    It simulates the sequential gate, and calls no agent. Options that are not given come from
    pyproject.toml, and then from the run.

    Args:
        run: The run whose tasks, times and costs to plan with. By default the latest.
        min_pass_rate: The suite's threshold, from 0 to 1.
        confidence: The level at which to show it. By default 0.95.
        pass_rate: Suppose an agent with this true pass rate. It can be repeated.
        tasks: Plan for this many new tasks, in place of a run.
        max_trials: A cap on the trials of the whole run.
        concurrency: Trials that run at once.
        seconds: The time that one trial takes.
        cost: The dollars that one trial costs, with its grading.
        profile: Use the options of this profile.
        json: Print JSON.
    """
    given = {
        "min_pass_rate": min_pass_rate,
        "confidence": confidence,
        "max_trials": max_trials,
        "concurrency": concurrency,
    }
    settings_from_flags(**given)  # so that an error names the flag as it was typed
    for rate in pass_rate or ():
        validate("--pass-rate", rate, RATE)
    validate("--tasks", tasks, COUNT)
    validate("--seconds", seconds, POSITIVE)
    validate("--cost", cost, POSITIVE)
    settings = load_settings(find_root(), profile=profile, overrides=given)
    scenario = _scenario(run, tasks, settings)
    scenario.seconds, scenario.cost_usd = seconds or scenario.seconds, cost or scenario.cost_usd
    simulator = _simulator(scenario, settings.concurrency)
    prospects = [simulator.prospect(rate) for rate in pass_rate or simulator.usual_rates()]
    if json:
        print_json(
            {
                "run": scenario.run,
                "tasks": len(scenario.tasks),
                "min_pass_rate": scenario.policy.min_pass_rate,
                "confidence": scenario.policy.confidence,
                "max_trials": simulator.limit,
                "concurrency": settings.concurrency,
                "fixed_rounds": simulator.fixed_rounds,
                "agents": [asdict(prospect) for prospect in prospects],
            }
        )
    else:
        print_page(_page(simulator, prospects))
    return 0


def _scenario(run: str | None, tasks: int | None, settings: Settings) -> Scenario:
    if tasks is not None and run is not None:
        raise Error("--tasks plans for new tasks, and a run for its own. Give only one of them.")
    if tasks is not None and tasks > _MOST_TASKS:
        raise Error(f"--tasks is {tasks:,}, but at most {_MOST_TASKS:,} can be simulated.")
    try:
        if tasks is None:
            return _stored(run or "latest", settings)
    except NoStore:
        if run is not None:
            raise
    new = [TaskRecord(f"task {number}") for number in range(1, (tasks or 1) + 1)]
    return Scenario(new, settings.policy(Policy(confidence=0.95)))


def _stored(reference: str, settings: Settings) -> Scenario:
    with open_store() as store:
        results = read_results(store, store.runs.get(reference))
        policy = settings.policy(replace(results.policy, confidence=results.confidence))
        if settings.baseline:
            policy.baseline = load_baseline(store, settings.baseline, find_root()).to_json()
        tasks = [task.record for task in results.tasks]
        history = earlier_counts(store, [task.id for task in tasks], policy)
    timed = sum(task.timed for task in results.tasks)
    running, grading = results.running, results.judging
    return Scenario(
        tasks,
        policy,
        history,
        run=results.run.name or results.run.id,
        seconds=sum(task.total_seconds for task in results.tasks) / timed if timed else None,
        cost_usd=None
        if running.usd is None or grading.usd is None
        else running.usd / running.trials + grading.usd / grading.trials,
    )


def _simulator(scenario: Scenario, concurrency: int) -> Simulator:
    policy = scenario.policy
    if not scenario.tasks:
        raise Error(f"Run {scenario.run} has no task. Name another run, or give --tasks.")
    if not policy.min_pass_rate and not Demands.of(scenario.tasks, policy).tasks:
        raise Error("There is no pass rate to plan for. Give one, as --min-pass-rate 0.9.")
    try:
        refuse_unreachable(
            scenario.tasks,
            policy,
            sequential=True,
            history=scenario.history,
            concurrency=concurrency,
        )
    except Error as error:
        raise Error(str(error).replace("--eval-", "--")) from None
    return Simulator(scenario, concurrency)


def _page(simulator: Simulator, prospects: list[Prospect]) -> Page:
    scenario, policy, page = simulator.scenario, simulator.scenario.policy, new_page()
    claim = "each task's own pass rate"
    if policy.min_pass_rate:
        claim = f"a pass rate of {percent(policy.min_pass_rate)}"
    source = f" of run {scenario.run}" if scenario.run else ""
    page.paragraph(
        f"To show {claim} at {percent(policy.confidence or 0.95)} confidence, on "
        f"{counted(len(scenario.tasks), 'task')}{source}, {simulator.concurrency} trials at a time "
        f"and at most {simulator.limit:,} in all:",
        style="bold",
    )
    page.gap()
    headings: list[Piece] = [(heading, "dim") for heading in _HEADINGS]
    page.table([headings, *map(_row, prospects)], right=range(1, len(_HEADINGS)))
    page.gap()
    runs = [prospect.runs for prospect in prospects]
    each = f"{min(runs)} to {max(runs)}" if min(runs) < max(runs) else runs[0]
    notes = [f"Trials, time and cost are means of {each} simulated runs of the gate for each row."]
    if not scenario.history:
        notes.append(
            "With no earlier run, the tasks are taken to be equally flaky, which costs the most."
        )
    if scenario.seconds is None or scenario.cost_usd is None:
        notes.append("--seconds and --cost give the figures for one trial where they are unknown.")
    notes.append(
        "Where tasks cannot be batched (fixtures, xdist), the run is fixed in advance at "
        f"{counted(simulator.fixed_rounds, 'trial')} a task."
    )
    page.paragraph(" ".join(notes))
    return page


def _row(prospect: Prospect) -> list[Piece]:
    return [
        percent(prospect.pass_rate) + (" (recent runs)" if prospect.measured else ""),
        *(f"{share:.0%}" for share in (prospect.ship, prospect.block, prospect.undecided)),
        f"{prospect.trials:,.0f}",
        f"{prospect.trials_p90:,}",
        "unknown" if prospect.seconds is None else duration(prospect.seconds),
        dollars(prospect.cost_usd),
    ]
