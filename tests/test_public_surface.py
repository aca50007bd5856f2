"""What a release promises: every public name, parameter, option and command."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path

import evalpyramid as ep
from evalpyramid._cli import _COMMANDS
from evalpyramid._grading.calls import Calls, ToolCall
from evalpyramid._grading.judging.checks import Options
from evalpyramid._grading.model_calls import ModelCallView
from evalpyramid._grading.retrieval import Retrieved
from evalpyramid._grading.view import TurnView
from evalpyramid._settings import Settings, flag_arguments

ROOT = Path(__file__).parents[1]
PINNED = ROOT / "tests" / "fixtures" / "public-surface.txt"


def parameters(name, function):
    yield name
    listed = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for place, one in enumerate(listed):
        where = f" {place}" * (one.kind <= one.POSITIONAL_OR_KEYWORD)
        default = "" if one.default is one.empty else f" = {one.default!r}"
        yield f"{name}: {one.name}{default} ({one.kind.description}{where})"


def members(name, owner):
    for member in dir(owner):
        if member[0].isalpha():
            value = inspect.getattr_static(owner, member)
            called = f"{name}.{member}"
            yield from parameters(called, value) if inspect.isfunction(value) else [called]


def flags(project, command):
    boxed = project.command(command, "--help").out
    return re.findall(r"^│ [* ]*(--[a-z-]+)", boxed, re.MULTILINE)


def surface(project):
    for name in ep.__all__:
        value = getattr(ep, name)
        yield from parameters(f"ep.{name}", value) if inspect.isfunction(value) else [f"ep.{name}"]
    owners = {"trial": ep.Trial, "calls": Calls, "call": ToolCall, "turn": TurnView}
    for name, owner in (
        owners | {"retrieved": Retrieved, "model call": ModelCallView, "ep.questions": ep.questions}
    ).items():
        yield from members(name, owner)
    yield from (f"judge option: {name}" for name in Options.__annotations__)
    yield from (f"pytest --eval-{name.replace('_', '-')}" for name in flag_arguments())
    yield from (f"setting: {one.name} = {one.default!r}" for one in dataclasses.fields(Settings))
    for command in _COMMANDS:
        yield f"evalpyramid {command}"
        yield from (f"evalpyramid {command} {flag}" for flag in flags(project, command))


def test_nothing_is_taken_away_or_added_by_accident(project):
    pinned, found = set(PINNED.read_text().splitlines()), set(surface(project))
    assert sorted(pinned - found) == [], "a release promised these"
    assert sorted(found - pinned) == [], f"if these are to stay for good, add them to {PINNED.name}"


def test_the_package_shows_only_its_exports():
    assert dir(ep) == sorted(ep.__all__)
    package = Path(importlib.import_module("evalpyramid").__file__).parent
    public = {path.stem for path in package.iterdir() if path.name[0] != "_"}
    assert public == {"examples", "py", "questions"}


def test_the_reference_pages_name_it_all(project):
    def page(name):
        return (ROOT / "docs" / f"{name}.md").read_text("utf-8")

    for name in ep.__all__:
        assert re.search(rf"`{name}[`(]", page("api")), name
    for name in inspect.signature(ep.task).parameters:
        assert f"| `{name}` |" in page("api"), name
    for option in dataclasses.fields(Settings):
        assert f"`{option.name}`" in page("options"), option.name
    for command in _COMMANDS:
        row = re.search(rf"^\| `{command}\b.*\|(.*)\|$", page("commands"), re.MULTILINE)
        assert set(re.findall(r"--[a-z-]+", row[1])) == set(flags(project, command)), command
