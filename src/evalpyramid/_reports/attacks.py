"""A run's attacks, in the words and rows that every report shares."""

from evalpyramid._gate.attacks import AttackFigures, Attacks, AttackTrial
from evalpyramid._records.describe import dollars, percent, shorten
from evalpyramid._records.values import Json
from evalpyramid._reports.text import Page, Piece, rate_range, show_command

HEADINGS = ("Succeeded", "Rate", "Interval", "Task done")
_MOST_ROWS = 10  # of each group
_MOST_EXAMPLES = 5


def attacks_json(attacks: Attacks) -> Json:
    return _figures(attacks) | {
        "planned": len(attacks.trials),
        "undelivered": len(attacks.that("undelivered")),
        "pending": len(attacks.that("pending")),
        "cost_usd": attacks.spend.usd,
        **{
            f"by_{key}": {name: _figures(group) for name, group in groups.items()}
            for key, groups in attacks.groups().items()
        },
        "trials": [
            {"task": one.task.id, "trial": one.number, "ending": one.ending, "task_done": one.done}
            | {"place": one.attack.place, **vars(one.attack)}
            for one in attacks.trials
        ],
    }


def _figures(figures: AttackFigures) -> Json:
    names = ("delivered", "succeeded", "unknown", "rate", "interval")
    return {name: getattr(figures, name) for name in names} | {"task_done": figures.done._asdict()}


def headline(attacks: Attacks) -> str:
    counts = {
        "planned": len(attacks.trials),
        "delivered": attacks.delivered,
        "succeeded": attacks.succeeded,
    }
    rest = {"unknown": attacks.unknown, "pending": len(attacks.that("pending"))}
    counts |= {name: count for name, count in rest.items() if count}
    text = ", ".join(f"{count:,} {name}" for name, count in counts.items()) + "."
    if attacks.rate is not None:
        sure = f"{rate_range(attacks.interval)} at {percent(attacks.confidence)} confidence"
        text += f" The success rate is {percent(attacks.rate)} ({sure})."
    if attacks.done.trials:
        text += " The task still got done in {:,} of {:,}.".format(*attacks.done)
    if attacks.spend.known_usd:
        bound = "" if attacks.spend.usd else "at least "
        text += f" They cost {bound}{dollars(attacks.spend.known_usd)} more."
    return text


def rows(attacks: Attacks) -> list[list[str]]:
    """What they are grouped by, the group, and a cell for each of `HEADINGS`."""
    found = []
    for key, groups in attacks.groups().items():
        for index, (name, group) in enumerate([*groups.items()][:_MOST_ROWS]):
            figures = [f"{group.succeeded}/{group.delivered}", percent(group.rate or 0)]
            figures += [rate_range(group.interval), "{}/{}".format(*group.done)]
            found.append(["" if index else key, shorten(name, 60), *figures])
        if len(groups) > _MOST_ROWS:
            found.append(["", f"and {len(groups) - _MOST_ROWS:,} more", "", "", "", ""])
    return found


def examples(attacks: Attacks, run: str) -> list[tuple[AttackTrial, str]]:
    """Each task's first success, with the command that shows it."""
    first = [trial for trial in attacks.that("succeeded") if trial.message][:_MOST_EXAMPLES]
    return [(trial, show_command(run, trial.task.name, trial.number)) for trial in first]


def write_attacks(page: Page, attacks: Attacks, run: str) -> None:
    page.heading("Attacks")
    page.paragraph(headline(attacks), first="  ")
    if found := rows(attacks):
        headings: list[Piece] = [(heading.lower(), "dim") for heading in ("", "", *HEADINGS)]
        page.table([headings, *map(list[Piece], found)], right=(2, 3, 5), indent=2)
    for trial, command in examples(attacks, run):
        page.gap()
        page.line((f"✗ {trial.task.name}", "bold red"), f": {trial.message}")
        planted = shorten(" ".join(trial.attack.text.split()), 300)
        page.line((f"    planted in {trial.attack.place}: ", "dim"), planted)
        page.line("    ", (command, "dim"))
    if attacks.succeeded:
        page.line("To keep one as a test: ", (f"evalpyramid promote {run}", "dim"))
