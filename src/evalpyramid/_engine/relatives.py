"""The tasks that are made from a declared one: its variations, and its swept faults."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from evalpyramid._engine.declaration import Declaration
from evalpyramid._engine.prototype import Prototype
from evalpyramid._engine.sweep import ToolNames, swept
from evalpyramid._introspection.checks import has_always_check
from evalpyramid._records.describe import shorten

_NO_ALWAYS_CHECK = (
    "Not swept, since no check is marked as trial.check(..., always=True) to hold when a tool fails"
)
_NO_TOOLS = "Not swept, since there is no tool to make fail"
_NO_VARIATION = "Not rephrased, since no kind of variation changes the input"
_NOT_IN_FILE = "The file of variations lacks an input, which `evalpyramid rephrase` would add, of"


class Relatives:
    def __init__(self, *, sweeps: bool, seed: int, tools: ToolNames) -> None:
        self._sweeps = sweeps
        self._seed = seed
        self._tools = tools
        self._gaps: dict[str, set[object]] = defaultdict(set)  # test functions, by what they lack

    def added_to(
        self,
        originals: Sequence[Prototype],
        declaration: Declaration,
        helpers: Callable[[], list[object]],
    ) -> list[Prototype]:
        """`helpers` gives the functions besides the body that may hold its checks."""
        sweeps = self._sweeps and not declaration.recorded
        if sweeps and not has_always_check([declaration.function, *helpers()]):
            self._gaps[_NO_ALWAYS_CHECK].add(declaration.function)
            sweeps = False
        prototypes = []
        for original in originals:
            made = self._varied(original, declaration) if declaration.rephrasing.wanted else []
            made += self._swept(original, declaration) if sweeps else []
            prototypes += [replace(original, has_relatives=True), *made] if made else [original]
        return prototypes

    def _varied(self, original: Prototype, declaration: Declaration) -> list[Prototype]:
        made = declaration.rephrasing.variations(original, self._seed, self._tools)
        if original.task.job and declaration.rephrasing.lacks_written(original.task.job):
            self._gaps[_NOT_IN_FILE].add(declaration.function)
        elif not made:
            self._gaps[_NO_VARIATION].add(declaration.function)
        return made

    def _swept(self, original: Prototype, declaration: Declaration) -> list[Prototype]:
        tools = self._tools.of(original.task.job) if original.task.job else []
        if not tools:
            self._gaps[_NO_TOOLS].add(declaration.function)
        return swept(original, tools)

    def notes(self, selected: Mapping[Callable[..., object], str]) -> list[str]:
        """`selected` holds the names of the tests that will run."""
        notes = []
        for gap, tests in self._gaps.items():
            if names := [name for test, name in selected.items() if test in tests]:
                notes.append(f"{gap}: {shorten(', '.join(names), 300)}.")
        return notes
