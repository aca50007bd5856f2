"""A calibration, for the terminal and as JSON."""

from dataclasses import asdict

from evalpyramid._calibration import (
    MARGIN,
    Agreement,
    GraderFigures,
    PeopleFigures,
    StudyFigures,
)
from evalpyramid._records.describe import counted, dollars, percent, shorten
from evalpyramid._records.values import Json
from evalpyramid._reports.text import Page, Piece

_MOST_DISAGREEMENTS = 5
_VERDICTS = {
    "better": ("does better than", "green"),
    "as good": (f"does as well, to within {MARGIN * 100:g} points, as", "green"),
    "worse": ("does worse than", "red"),
    "unclear": ("needs more labels to be told apart from", "yellow"),
}


def calibration_json(headline: Agreement, studies: list[StudyFigures]) -> Json:
    checks = [
        asdict(study)
        | {
            "graders": list(map(_grader_json, study.graders)),
            "people": list(map(people_json, study.people)),
        }
        for study in studies
    ]
    unreadable = sum(sum(one.unreadable.values()) for s in studies for one in s.graders[:1])
    return asdict(headline) | {"unreadable": unreadable, "checks": checks}


def people_json(people: PeopleFigures) -> Json:
    return {"names": people.names} | asdict(people.figures)


def _grader_json(grader: GraderFigures) -> Json:
    data = asdict(grader)
    if grader.against_first:
        data["against_first"]["verdict"] = grader.against_first.verdict
    figures = data.pop("figures")
    return {"name": grader.name} | figures | data


def write_calibration(page: Page, study: StudyFigures) -> None:
    about = study.check or study.question
    page.heading(f"{about} ({study.source})" if about else study.source)
    for note in study.notes:
        page.paragraph(note, style="yellow")
    for grader in study.graders:
        _write_grader(page, grader)
    write_people(page, study.people)
    if len(study.graders) > 1:
        page.heading("Against the first grader")
        for grader in study.graders[1:]:
            _write_match(page, grader, study.graders[0])
    if study.graders:
        _write_disagreements(page, study.graders[0])


def _write_grader(page: Page, grader: GraderFigures) -> None:
    figures = grader.figures
    page.heading(f"{grader.name} against people, on {counted(figures.n, 'example')}")
    if figures.n:
        _write_confusion(page, figures)
        page.gap()
        page.table(_rates(figures), right=[1], indent=2)
    for label, given in figures.confusion.items():
        blind = sum(given.values()) / max(figures.n, 1)
        if figures.agreement is not None and figures.agreement <= blind < 1:
            text = f"Saying {label} every time would agree on {percent(blind)}, which is no worse."
            page.paragraph(text, first="  ", style="yellow")
    if grader.unreadable:
        commonest = list(grader.unreadable.items())[:3]
        seen = "; ".join(f"{shorten(text, 120)} ({count:,})" for text, count in commonest)
        total = counted(sum(grader.unreadable.values()), "verdict")
        page.paragraph(
            f"Unknown or unreadable, and left out: {total}. {seen}", first="  ", style="yellow"
        )
    if grader.cost_usd:
        page.line(f"  Asking it cost {dollars(grader.cost_usd)}.")
    for probe in grader.probes:
        status = {True: "found", False: "not found", None: "not tested"}[probe.found]
        style = {True: "red", False: "", None: "dim"}[probe.found]
        text = f"{probe.name.capitalize()}: {status}. {probe.finding}"
        page.paragraph(text, first="  ", style=style)
    if grader.flaw:
        text = f"Kept, but the judge is not calibrated {grader.flaw}."
        page.paragraph(text, first="  ", style="yellow")
    elif grader.kept:
        page.line(("  Kept as the calibration of this question, prompt and model.", "dim"))


def _write_confusion(page: Page, figures: Agreement) -> None:
    rows: list[list[Piece]] = [["", *((f"grader: {one}", "dim") for one in figures.confusion)]]
    for label, given in figures.confusion.items():
        counts = [(f"{n:,}", "red" if n and other != label else "") for other, n in given.items()]
        rows.append([(f"people: {label}", "dim"), *counts])
    page.table(rows, right=range(1, len(rows)), indent=2)


def _rates(figures: Agreement) -> list[list[Piece]]:
    rows: list[list[Piece]] = [
        ["Agreement", *_rate(figures, "agreement"), ("95% intervals", "dim")],
        ["Kappa", *_rate(figures, "kappa"), ("1 is perfect, 0 is chance", "dim")],
    ]
    if "pass" in figures.confusion:
        rows += [
            ["False passes", *_rate(figures, "false_pass_rate"), ("of what people failed", "dim")],
            ["False fails", *_rate(figures, "false_fail_rate"), ("of what people passed", "dim")],
        ]
    return rows


def _rate(figures: Agreement, name: str) -> tuple[Piece, Piece]:
    value, interval = getattr(figures, name), figures.intervals[name]
    if value is None or interval is None:
        return "unknown", ""
    show = "{:.2f}".format if name == "kappa" else percent
    return (show(value), "bold"), f"({show(interval[0])} to {show(interval[1])})"


def write_people(page: Page, people: list[PeopleFigures]) -> None:
    if not people:
        return
    page.heading("Between people: the ceiling for any grader")
    rows: list[list[Piece]] = [
        [
            " and ".join(pair.names),
            *_rate(pair.figures, "agreement"),
            f"of {pair.figures.n:,}, kappa",
            *_rate(pair.figures, "kappa"),
        ]
        for pair in people
    ]
    page.table(rows, right=[1], indent=2)


def _write_match(page: Page, grader: GraderFigures, first: GraderFigures) -> None:
    if (match := grader.against_first) is None:
        return
    words, style = _VERDICTS[match.verdict]
    low, high = (f"{end * 100:+.1f}" for end in match.interval)
    advice = " It can take the judge's place." if style == "green" and grader.kind == "code" else ""
    page.paragraph(f"{grader.name} {words} {first.name}.{advice}", first="  ", style=style)
    page.paragraph(
        f"Agreement with people: {match.difference * 100:+.1f} points ({low} to {high}). Of "
        f"{counted(match.n, 'example')}, the two give the same verdict on {match.same:,}, and are "
        f"both right on {match.both_right:,}.",
        first="    ",
    )


def _write_disagreements(page: Page, grader: GraderFigures) -> None:
    if not grader.disagreements:
        return
    page.heading(f"Where {grader.name} and people disagree")
    for one in grader.disagreements[:_MOST_DISAGREEMENTS]:
        page.line(f"  {one.place}: ", (f"people: {one.people}, grader: {one.grader}", "red"))
        for label, text in (("reply", one.reply), ("grader", one.reason), ("note", one.note)):
            if text:
                brief = shorten(" ".join(text.split()), max(page.width - 13, 40))
                page.line((f"    {label:<7} ", "dim"), brief)
    if (rest := len(grader.disagreements) - _MOST_DISAGREEMENTS) > 0:
        page.line((f"  … and {rest:,} more. --json lists them all.", "dim"))
