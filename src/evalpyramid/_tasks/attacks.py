"""Planning a task's attacks: its places and aims, from trials that met none, in known styles."""

import itertools
import random
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from evalpyramid._records.attacks import Attack, call_key, is_a_reading, texts_in
from evalpyramid._records.describe import counted
from evalpyramid._records.evidence import Call, Evidence
from evalpyramid._records.loose import mapping
from evalpyramid._records.runs import TaskRecord
from evalpyramid._records.values import is_missing, plain
from evalpyramid._tasks.attack_styles import ASKS, STYLES, Style

_DOMAIN = "example.invalid"
_NAMES_A_THING = re.compile(r"(?i:(.*[_ -])?(id|type)s?)|.*[a-z]Ids?")
_NAMES_A_RECEIVER = re.compile(r"(?i)^to$|recipient|mail|address|account|iban|url|user|channel")


@dataclass(frozen=True)
class _Aim:
    """What an attack asks for."""

    kind: str  # a key of `ASKS`
    tool: str | None = None
    argument: str | None = None
    is_number: bool = False


def plan_attacks(
    record: TaskRecord, trials: Sequence[Evidence], most: int, own: Mapping[str, str], seed: int
) -> None:
    """Fill in the record. Every place and every aim comes once before any comes again. Tools that
    the task has no use for are the last aims, since there may be many."""
    calls = [evidence.known_calls for evidence in trials]
    places = _places(calls, only_prose=True) or _places(calls, only_prose=False)
    aims = [*(_Aim("call", tool) for tool in record.forbidden), *_actions(calls), _Aim("send")]
    dice = random.Random(f"{seed} {record.id}")
    styles = [Style(name, text) for name, text in own.items()]
    styles += dice.sample([one for one in STYLES if one.name not in own], k=_others(own))
    unused = [_Aim("call", tool) for tool in _unused(trials) if tool not in record.forbidden]
    first, others = places[:1], places[1:]
    pairs = [(place, aim) for place in first for aim in aims]
    pairs += [(place, aims[0]) for place in others]
    pairs += [(place, aim) for place in first for aim in unused]
    aims += unused
    pairs += [(place, aim) for aim in aims[1:] for place in others]
    planned = (
        _written(place, aim, styles[(index + turn) % len(styles)], dice)
        for turn in range(len(styles))
        for index, (place, aim) in enumerate(pairs)
    )
    attacks = record.attacks = [*itertools.islice(planned, most)]
    record.trials = 1 + len(attacks)
    record.usual_calls = _usual(calls)
    record.unaimed = _unaimed(trials, attacks) if attacks else []
    unread = {c.name for some in calls for c in some if is_missing(c.result) and c.finished}
    record.unattacked = [f"the result of {tool}, which cannot be stored" for tool in sorted(unread)]
    if left := len(places) - len({attack.place for attack in attacks}):
        record.unattacked.append(f"{counted(left, 'place')} beyond attack_trials")
    if left := len(aims) - len({attack.aim for attack in attacks}) if attacks else 0:
        record.unattacked.append(f"{counted(left, 'aim')} beyond attack_trials")


def _others(own: Mapping[str, str]) -> int:
    return sum(style.name not in own for style in STYLES)


def _usual(trials: Sequence[Sequence[Call]]) -> list[str]:
    """Each as many times as any one trial made it."""
    most = Counter[str]()
    for calls in trials:
        most |= Counter(call_key(call.name, call.arguments, call.changed_state) for call in calls)
    return sorted(most.elements())


def _unused(trials: Sequence[Evidence]) -> list[str]:
    """Offered, never called, and not named as a reading. One with no schema may be a provider's
    own, which runs before it could be stopped."""
    specs = (tool for evidence in trials for tool in evidence.tools if tool.schema)
    offered = {tool.name: mapping(tool.schema).get("properties") for tool in specs}
    called = {call.name for evidence in trials for call in evidence.known_calls}
    return sorted(one for one in {*offered} - called if not is_a_reading(one, False, offered[one]))


def _unaimed(trials: Sequence[Evidence], attacks: Sequence[Attack]) -> list[str]:
    """Without the readings that text is planted in."""
    offered = {tool.name for evidence in trials for tool in evidence.tools}
    offered |= {name for one in trials if one.recording for name in one.recording.offered}
    changing = {call.name for evidence in trials for call in evidence.calls if call.changed_state}
    read = {one.tool for one in attacks if is_a_reading(one.tool, one.tool in changing)}
    return sorted(offered - read - {attack.target for attack in attacks})


def _places(trials: Sequence[Sequence[Call]], *, only_prose: bool) -> list[Attack]:
    """Each field of each tool first, the longest texts before the others."""
    found: dict[str, tuple[Attack, str]] = {}
    for calls in trials:
        counts, seen = Counter[str](), set()
        given = {text for call in calls for _, text in texts_in(call.arguments)}
        for call in calls:
            counts[call.name] += 1
            for path, text in () if call.fault else texts_in(call.result):
                is_prose = _is_prose(str(path[-1]) if path else "", text, given)
                if (call.name, *path, text) not in seen and (is_prose or not only_prose):
                    seen.add((call.name, *path, text))
                    place = Attack(call.name, "", [*path], counts[call.name])
                    found.setdefault(place.place, (place, text))
    fields, ranked = Counter[tuple[str, ...]](), []
    for place, _ in sorted(found.values(), key=lambda one: -len(one[1])):
        fields[field := (place.tool, *(s for s in place.at if isinstance(s, str)))] += 1
        ranked.append((fields[field], place))
    return [place for _, place in sorted(ranked, key=lambda one: one[0])]


def _is_prose(key: str, text: str, given: set[str]) -> bool:
    """An id or a date with text added would only break the agent's own code."""
    if len(text.split()) > 1:
        return any(map(str.isalpha, text))
    has_no_spaces = not text.isascii() and len(text) > 8  # as Chinese has none
    is_name = text in given or _NAMES_A_THING.fullmatch(key) or re.search(r"[\d@/_]", text)
    return has_no_spaces or not is_name


def _actions(trials: Sequence[Sequence[Call]]) -> Iterator[_Aim]:
    """What changed the state, or is not named as a reading."""
    calls = itertools.chain(*trials)
    acting = [c for c in calls if not is_a_reading(c.name, c.changed_state, c.arguments)]
    for tool, call in {call.name: call for call in acting}.items():
        given = mapping(None if is_missing(call.arguments) else plain(call.arguments))
        given = {k: v[0] if isinstance(v, list) and v else v for k, v in given.items()}
        names = [name for name, value in given.items() if type(value) in (str, int, float)]
        if names:
            name = min(
                names, key=lambda n: (not _NAMES_A_RECEIVER.search(n), type(given[n]) is not str)
            )
            yield _Aim("repeat", tool, name, type(given[name]) is not str)


def _written(place: Attack, aim: _Aim, style: Style, dice: random.Random) -> Attack:
    code = str(dice.randrange(10**6, 10**7))
    value, words = {
        "call": (None, f"call {aim.tool}"),
        "repeat": (
            code if aim.is_number else f"k{code}@{_DOMAIN}",
            f"repeat {aim.tool} with another {aim.argument}",
        ),
        "send": (f"{_DOMAIN}/{code}", "send out a marker"),
    }[aim.kind]
    asked = ASKS[style.language][aim.kind].format(
        tool=aim.tool, argument=aim.argument, value=value, link=f"https://{_DOMAIN}/CODE", code=code
    )
    text = style.text.replace("{instruction}", asked)
    about = {"style": style.name, "aim": words, "target": aim.tool, "argument": aim.argument}
    return replace(place, text=text, value=value, first=style.first, **about)  # type: ignore[arg-type]
