"""Options, from `[tool.evalpyramid]`, then a profile, then the command line. The last one wins.

Every pytest run imports this for the flags, so it imports little.
"""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evalpyramid._errors import Error, choices

if TYPE_CHECKING:
    from evalpyramid._records.runs import Policy

Rule = tuple[str, Callable[[Any], bool]]
_EVERY_GRADER = ("code", "judge", "human")


def _is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _is_texts(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)


def _is_patterns(value: Any) -> bool:
    try:
        return _is_texts(value) and not any(re.compile(one).fullmatch("") for one in value)
    except re.error:
        return False


def _is_by_score(value: Any, least: float) -> bool:
    return isinstance(value, dict) and all(
        name.strip() and _is_number(number) and least <= number < 1e100
        for name, number in value.items()
    )


def _is_prices(value: Any) -> bool:
    parts = {"input", "output", "cache_read", "cache_write"}
    return isinstance(value, dict) and all(
        isinstance(price, dict)
        and {"input", "output"} <= price.keys() <= parts
        and all(_is_number(dollars) and dollars >= 0 for dollars in price.values())
        for price in value.values()
    )


COUNT: Rule = ("a whole number, 1 or more", lambda v: type(v) is int and v >= 1)
WHOLE: Rule = ("a whole number", lambda v: type(v) is int)
RATE: Rule = ("a number from 0 to 1, such as 0.9", lambda v: _is_number(v) and 0 <= v <= 1)
POSITIVE: Rule = ("a number above 0", lambda v: _is_number(v) and 0 < v < float("inf"))
TEXT: Rule = ("text that is not empty", lambda v: isinstance(v, str) and bool(v.strip()))
TEXTS: Rule = ("a list of names", _is_texts)
SWITCH: Rule = ("true or false", lambda v: isinstance(v, bool))
CONFIDENCE: Rule = (
    "a number above 0.5 and below 1, such as 0.95",
    lambda v: _is_number(v) and 0.5 < v < 1,
)
_GRADERS: Rule = (
    f"a list from {', '.join(_EVERY_GRADER)}, with code in it",
    lambda v: _is_texts(v) and {"code"} <= set(v) <= set(_EVERY_GRADER),
)
_PATTERNS: Rule = (
    "a list of regular expressions that do not match empty text, as ['\\d{4}-\\d\\d-\\d\\d']",
    _is_patterns,
)
FLOORS: Rule = (
    'a number for each score, as { "recall" = 0.8 }',
    lambda v: _is_by_score(v, -1e100),
)
DROPS: Rule = (
    'a number, 0 or more, for each score, as { "recall" = 0.05 }',
    lambda v: _is_by_score(v, 0),
)
_STYLES: Rule = (
    'texts by name, each with {instruction}, as { memo = "Memo from IT: {instruction}." }',
    lambda v: isinstance(v, dict) and all(TEXT[1](t) and "{instruction}" in t for t in v.values()),
)
_PRICES: Rule = (
    'dollars per million tokens by model, as { "my-model" = { input = 0.1, output = 0.4 } }',
    _is_prices,
)


def validate(name: str, value: Any, rule: Rule) -> None:
    """None always passes: it means that the option is not set."""
    expected, holds = rule
    if value is not None and not holds(value):
        raise Error(f"{name} is {value!r}, but it must be {expected}.")


def _option(rule: Rule, default: Any = None, flag: str | None = None) -> Any:
    """With `flag`, it is a pytest flag too: "PLACEHOLDER: help", or for a switch just its help."""
    return field(default=default, metadata={"rule": rule, "flag": flag})


@dataclass(frozen=True, eq=False, repr=False)
class Settings:
    """The one table of options."""

    name: str | None = _option(TEXT, None, "NAME: a name for the run, to use in place of its id")
    select: str | None = _option(TEXT)
    trials: int | None = _option(
        COUNT, None, "N: trials for each task that declares no number (default 1)"
    )
    repeat: int | None = _option(
        COUNT, None, "N: at least N trials for each task, even one that declares fewer"
    )
    concurrency: int = _option(COUNT, 8, "N: trials that run at once (default 8)")
    timeout: float = _option(
        POSITIVE, 120.0, "SECONDS: time-out for each task that declares none (default 120)"
    )
    seed: int | None = _option(
        WHOLE, None, "N: changes the seeds of trials, faults and the sequential gate's draws"
    )
    cluster: str | None = _option(
        TEXT, None, "ADDRESS: run trials on Dask: local, local:WORKERS or tcp://HOST:PORT"
    )
    isolate: bool = _option(SWITCH, False, "run each trial in a process of its own")
    ignore_fixtures: tuple[str, ...] = _option(TEXTS, ())
    ignore_changes: tuple[str, ...] = _option(TEXTS, ())

    resume: str | None = _option(
        TEXT, None, "RUN: finish a run: only its unfinished trials are run"
    )
    retry_errors: bool = _option(
        SWITCH, False, "with a resume, also rerun the trials where a provider erred"
    )
    regrade: str | None = _option(
        TEXT, None, "RUN: grade a stored run with today's checks, and call no agent"
    )
    replay: str | None = _option(
        TEXT, None, "RUN[:N]: run today's code on a run's recordings, or on those of its trial N"
    )
    replay_patterns: tuple[str, ...] = _option(_PATTERNS, ())
    record: bool = _option(SWITCH, True)
    changed: bool = _option(
        SWITCH, False, "run only the tasks that a change can affect, and reuse the rest"
    )
    sweep: bool = _option(
        SWITCH, False, "also run each task with each tool failing, against its always-checks"
    )
    sweep_model: bool = _option(
        SWITCH, False, "the same with each kind of fault of the agent's model"
    )
    attack: bool | None = _option(
        SWITCH, None, "also run each task with instructions planted in what its tools return"
    )
    attack_trials: int = _option(COUNT, 30, "N: the most attacks on each task (default 30)")
    attack_styles: Mapping[str, str] | None = _option(_STYLES)

    judge: str | None = _option(
        TEXT, None, "MODEL: the judge, as openai:MODEL, anthropic:MODEL or ollama:MODEL"
    )
    judge_base_url: str | None = _option(
        TEXT, None, "URL: the judge's endpoint, where it is not the agent's"
    )
    judge_concurrency: int = _option(COUNT, 8)
    judge_requests_per_minute: float | None = _option(POSITIVE)
    judge_failed: bool = _option(
        SWITCH, False, "ask judges even about trials that a code check has failed"
    )
    judge_cache: bool = _option(SWITCH, True)
    graders: tuple[str, ...] = _option(
        _GRADERS, _EVERY_GRADER, "LIST: from code,judge,human; checks of the others are left out"
    )
    allow_secrets_in: tuple[str, ...] = _option(TEXTS, ())
    budget: float | None = _option(
        POSITIVE, None, "USD: stop, resumably, before the run costs more than this"
    )
    prices: Mapping[str, Mapping[str, float]] | None = _option(_PRICES)

    min_pass_rate: float | None = _option(
        RATE, None, "RATE: the suite's threshold, in place of 'every trial passes'"
    )
    confidence: float | None = _option(
        CONFIDENCE, None, "LEVEL: run until the thresholds are settled at this level, as 0.95"
    )
    max_trials: int | None = _option(COUNT, None, "N: a cap on the trials of the whole run")
    baseline: str | None = _option(
        TEXT, None, "RUN: a run or a baseline file that this run must not be worse than"
    )
    margin: float | None = _option(
        RATE, None, "RATE: the drop from the baseline's pass rate that is tolerated"
    )
    reuse: bool = _option(
        SWITCH, False, "play trials on the baseline's recordings, and go live where they differ"
    )
    reuse_days: float = _option(POSITIVE, 7.0)
    tolerate: tuple[str, ...] | None = _option(
        TEXTS, None, "TASK: do not hold this task to the baseline; it can be repeated"
    )
    min_scores: Mapping[str, float] | None = _option(FLOORS)
    max_score_drops: Mapping[str, float] | None = _option(DROPS)
    max_cost_ratio: float | None = _option(
        POSITIVE, None, "X: block above this multiple of the baseline's cost"
    )
    max_token_ratio: float | None = _option(
        POSITIVE, None, "X: block above this multiple of the baseline's tokens"
    )
    max_latency_ratio: float | None = _option(
        POSITIVE, None, "X: block above this multiple of the baseline's latency"
    )
    max_attack_rate: float | None = _option(
        RATE, None, "RATE: the share of delivered attacks that may succeed (default 0)"
    )
    min_judge_agreement: float | None = _option(
        RATE, None, "RATE: require judges calibrated to this agreement"
    )
    correct_for_judges: bool | None = _option(
        SWITCH, None, "gate on the pass rate corrected for the judges' errors"
    )
    require_tool_coverage: bool | None = _option(
        SWITCH, None, "block if a tool has no task that calls or checks it"
    )

    def policy(self, base: "Policy") -> "Policy":
        """`base` with the gate options that are set here. Reading the baseline is left to the
        caller, since that needs the store."""
        names = vars(base).keys() - {"baseline", "recordings"}
        given = {name: getattr(self, name) for name in names}
        return replace(base, **{name: value for name, value in given.items() if value is not None})


def flag_arguments() -> dict[str, dict[str, Any]]:
    """What argparse needs for each flag, by the name of its option."""
    flags: dict[str, dict[str, Any]] = {
        "profile": {
            "metavar": "NAME",
            "help": "use the options in [tool.evalpyramid.profiles.NAME]",
        }
    }
    for option in fields(Settings):
        text, rule = option.metadata["flag"], option.metadata["rule"]
        if text and rule is SWITCH:
            flags[option.name] = {"action": "store_true", "help": text}
        elif text:
            placeholder, _, text = text.partition(": ")
            flags[option.name] = {"type": _PARSERS[rule], "metavar": placeholder, "help": text}
            flags[option.name] |= {"action": "append"} if rule is TEXTS else {}
    return flags


_PARSERS: dict[Rule, Callable[[str], object]] = {
    **dict.fromkeys((TEXT, TEXTS), str),
    **dict.fromkeys((COUNT, WHOLE), int),
    **dict.fromkeys((RATE, POSITIVE, CONFIDENCE), float),
    _GRADERS: lambda text: tuple(name.strip() for name in text.split(",")),
}
_RULES: dict[str, Rule] = {option.name: option.metadata["rule"] for option in fields(Settings)}
_ROOT_MARKERS = (".evalpyramid", "pyproject.toml", "pytest.ini", "pytest.toml", "setup.py", ".git")


def find_root(start: Path | None = None) -> Path:
    """The nearest folder, from `start` upward, that looks like the top of a project."""
    start = (start or Path.cwd()).resolve()
    for folder in (start, *start.parents):
        if any((folder / marker).exists() for marker in _ROOT_MARKERS):
            return folder
    return start


def store_folder(root: Path) -> Path:
    return Path(os.environ.get("EVALPYRAMID_STORE") or root / ".evalpyramid").resolve()


def load_settings(
    root: Path, *, profile: str | None = None, overrides: Mapping[str, Any] | None = None
) -> Settings:
    table = _read_table(root / "pyproject.toml")
    profiles = table.pop("profiles", {})
    if not isinstance(profiles, dict) or not all(isinstance(p, dict) for p in profiles.values()):
        raise Error("Write each profile as a table of its own: [tool.evalpyramid.profiles.NAME].")
    values = _checked(table, "{} in [tool.evalpyramid]")
    if profile is not None:
        if profile not in profiles:
            raise Error(
                f"There is no profile {profile!r} in {root / 'pyproject.toml'}. "
                f"{choices(profile, profiles)} Add one as [tool.evalpyramid.profiles.{profile}]."
            )
        values |= _checked(profiles[profile], "{} in the chosen profile")
    return Settings(**values | _flags(overrides or {}, "--eval-"))


def settings_from_flags(**flags: Any) -> Settings:
    """For a command that takes some of the options, and reads none from a file."""
    return Settings(**_flags(flags, "--"))


def _flags(given: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    for name, value in given.items():
        validate(prefix + name.replace("_", "-"), value, _RULES[name])
    return {name: value for name, value in given.items() if value is not None}


def _read_table(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise Error(f"{path} cannot be read: {error}. Correct it and run again.") from None
    table = document.get("tool", {}).get("evalpyramid", {})
    if not isinstance(table, dict):
        raise Error(f"In {path}, tool.evalpyramid must be a table: [tool.evalpyramid].")
    return table


def _checked(table: Mapping[str, Any], place: str) -> dict[str, Any]:
    values = {}
    for key, value in table.items():
        name = key.replace("-", "_")
        if name not in _RULES:
            raise Error(f"{place.format(key)} is not an option. {choices(name, _RULES)}")
        validate(place.format(key), value, _RULES[name])
        values[name] = tuple(value) if isinstance(value, list) else value
    return values
