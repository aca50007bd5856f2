"""What a run's trials depended on, wherever it lies, and which of that has changed since."""

import contextlib
import fnmatch
import os
import platform
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.machinery import PathFinder
from itertools import filterfalse, islice
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from evalpyramid._engine.project import MOST_WALKED_FILES, changed_files, is_our_output, walk
from evalpyramid._introspection import fingerprints, packages
from evalpyramid._introspection.fingerprints import file_fingerprint, is_test_module
from evalpyramid._introspection.functions import is_ours, is_users
from evalpyramid._introspection.watching import ANYONE, Watch, is_standard
from evalpyramid._records.values import fingerprint
from evalpyramid._store.store import Store
from evalpyramid._tasks.task import Task

_PYTHON = "Python"
_HARNESS = ("evalpyramid", "_pytest", "pytest", "pluggy", "py")


@dataclass
class Inputs:
    """As stored with a run. Paths are from the root, and a folder's ends in a slash."""

    began: float
    files: dict[str, str | None] = field(default_factory=dict)
    readers: dict[str, list[str]] = field(default_factory=dict)  # of a file: the agents' names
    modules: dict[str, str] = field(default_factory=dict)  # of a top-level name: its file
    versions: dict[str, str] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)  # why its trials are never reused
    outdated: list[str] = field(default_factory=list)  # what changed under trials that it keeps
    outputs: list[str] = field(default_factory=list)  # files that the run itself wrote over
    options: dict[str, str] = field(default_factory=dict)  # the project's own, on the command line

    def add(self, other: "Inputs") -> None:
        self.files = other.files | self.files
        self.modules = other.modules | self.modules
        self.versions = other.versions | self.versions
        self.options = other.options | self.options
        self.outputs = sorted({*self.outputs, *other.outputs})
        self.doubts = sorted({*self.doubts, *other.doubts})
        for name, readers in other.readers.items():
            self.readers[name] = sorted({*self.readers.get(name, ()), *readers})


class Reads(NamedTuple):
    """What a trial's own process has read and imported."""

    files: dict[str, str | None]
    readers: set[tuple[str, str]]
    listed: set[str]
    program_folders: set[str]
    modules: dict[str, str]  # the file of each
    overwritten: set[str]


@dataclass
class Changes:
    """What differs from the inputs of a stored run."""

    readers: dict[str, list[str]]  # by each file or version that differs: the agents that read it
    declared: Collection[str]  # the files that some task names in `depends_on`

    def affecting(self, task: str, agent: str | None, *, names_files: bool) -> list[str]:
        """A task that names its own files is taken at its word about those that others name."""

        def affects(name: str, readers: list[str]) -> bool:
            if name in self.declared:
                return not names_files and bool({ANYONE, agent} & {*readers})
            return bool(readers) or not is_test_module(name) or task.startswith(f"{name}::")

        return sorted(name for name, readers in self.readers.items() if affects(name, readers))


class InputLog:
    """Keeps a run's inputs up to date in the store, and compares today's with another run's."""

    def __init__(self, root: Path, watch: Watch, ignored: Sequence[str]) -> None:
        self.options: dict[str, str] = {}  # as in `Inputs`
        self._root = root
        self._watch = watch
        self._ignored = ignored
        self._saved: tuple[int, int] | None = None
        self._found: dict[str, str | None] = {}  # by path, besides what the watch has read
        self._walked: set[str] = set()
        self._modules_elsewhere: dict[str, str] = {}
        self._doubts: list[str] = []
        self._jobs: dict[tuple[int, int, int], str] = {}

    @cached_property
    def _packages(self) -> dict[str, packages.Package]:
        return packages.installed()

    def _name(self, path: str | Path) -> str:
        with contextlib.suppress(ValueError):  # on another drive
            return os.path.relpath(path, self._root).replace(os.sep, "/")
        return os.fspath(path)

    def _path(self, name: str) -> Path:
        return Path(os.path.normpath(self._root / name))

    def of_job(self, task: Task) -> str:
        """Of all that is bound into its agent, environment and faults."""
        if (job := task.job) is None:
            return ""
        key = id(job.agent), id(job.env), id(job.faults)
        if key not in self._jobs:
            parts = (job.agent.target, job.env, *job.faults)
            self._jobs[key] = fingerprint([*map(fingerprints.of_all_code, parts)])
        return self._jobs[key]

    def runs_elsewhere(self) -> None:
        """Trials run in processes that are not watched."""
        self._watch.program_folders.add(str(self._root))

    def watch_anew(self) -> None:
        """In a trial's own process, which need only send back what it reads itself."""
        self._watch.forget()

    def reads(self, known_modules: Set[str]) -> Reads:
        # New ones come last. Going through all would make a fork copy each page that holds a name.
        added, watch = max(0, len(sys.modules) - len(known_modules)), self._watch
        names = [*filterfalse(known_modules.__contains__, islice(reversed(sys.modules), added + 1))]
        modules = _files_of(names if len(names) == added else sys.modules.keys() - known_modules)
        folders = watch.listed.copy(), watch.program_folders.copy()
        return Reads(
            watch.files.copy(), watch.readers.copy(), *folders, modules, watch.overwritten.copy()
        )

    def absorb(self, reads: Reads) -> None:
        watch, modules = self._watch, self._modules_elsewhere
        known: list[Collection[object]] = [
            watch.readers,
            watch.listed,
            watch.program_folders,
            watch.overwritten,
            modules,
        ]
        before = sum(map(len, known))
        watch.files.update(reads.files | watch.files)
        watch.readers |= reads.readers
        watch.listed |= reads.listed
        watch.program_folders |= reads.program_folders
        watch.overwritten |= reads.overwritten
        modules |= reads.modules
        watch.news += sum(map(len, known)) - before

    def _imports(self, owned: set[str]) -> tuple[set[str], dict[str, str]]:
        """Note the loaded modules' files. Gives their top-level names, and those of the user's."""
        imported, modules = set(), {}
        for name, file in (self._modules_elsewhere | _files_of([*sys.modules])).items():
            top = name.partition(".")[0]
            if is_standard(file) or is_ours(file) or top[:2] == "__":
                continue
            imported.add(top)
            if top not in _HARNESS and (is_users(file) or top not in owned):
                if file not in self._found:
                    self._found[file] = file_fingerprint(Path(file))
                    self._note_borrowed_tests(file)
                if name == top != "conftest" and not is_test_module(file):
                    modules[name] = self._name(file)
        return imported, modules

    def now(self) -> Inputs:
        watch, inputs = self._watch, Inputs(self._watch.began, options=self.options)
        owned = {name for package in self._packages.values() for name in package.modules}
        imported, inputs.modules = self._imports(owned)
        for folder in watch.program_folders.copy() - self._walked:
            self._walk(folder)
        for folder in watch.listed.copy():
            if f"{folder}/" not in self._found:
                self._found[f"{folder}/"] = _listing(Path(folder))
        for path, found in (self._found | watch.files.copy()).items():
            top = path.partition("-packages" + os.sep)[2].partition(os.sep)[0].partition(".")[0]
            if top in owned:
                imported.add(top)
            elif ".dist-info" not in path:
                inputs.files[self._name(path) + ("/" if path.endswith("/") else "")] = found
        for path, reader in watch.readers.copy():
            if (name := self._name(path)) in inputs.files:
                inputs.readers.setdefault(name, []).append(reader)
        inputs.versions = {_PYTHON: platform.python_version()} | {
            name: package.version
            for name, package in self._packages.items()
            if package.modules & imported or watch.program_folders
        }
        inputs.doubts = [*self._doubts]
        inputs.outputs = sorted(map(self._name, watch.overwritten.copy()))
        return inputs

    def _note_borrowed_tests(self, file: str) -> None:
        """A test module matters to its own tasks alone, unless another module imports it."""
        with contextlib.suppress(OSError):
            lines = Path(file).read_bytes().decode(errors="replace").splitlines()
            imports = (line for line in lines if line.lstrip().startswith(("import ", "from ")))
            words = {word.strip(",.") for line in imports for word in line.split()}
            names = {word.rpartition(".")[2] for word in words}
            for name in filter(lambda name: is_test_module(f"{name}.py"), names):
                for key, module in sys.modules.copy().items():
                    if key.rpartition(".")[2] == name and module.__file__:
                        self._watch.read(module.__file__, ANYONE)

    def _walk(self, folder: str) -> None:
        """What another process reads is not seen, so all that lies around it counts."""
        self._walked.add(folder)
        names = [*islice(walk(Path(folder), links=True), MOST_WALKED_FILES + 1)]
        if len(names) <= MOST_WALKED_FILES:
            for path in _possible_inputs(Path(folder), names):
                self._found.setdefault(str(path), file_fingerprint(path))
        elif not Path(folder).is_relative_to(self._root):
            self._doubts.append(f"a program ran in {folder}, which is too large to search")

    def save(self, store: Store, run: str, *, last: bool = False) -> None:
        """Before any evidence that may rest on it. It costs nothing while there is no news."""
        state = self._watch.news, len(sys.modules)
        if state == self._saved and not (last and self._watch.written):
            return
        self._saved, now = state, self.now()
        with store.transaction():
            inputs = stored_inputs(store, run) or now
            inputs.add(now)
            # What the run did to a file itself is no edit.
            for name in map(self._name, self._watch.written.copy() if last else ()):
                if name in inputs.files:
                    inputs.files[name] = self._fingerprint(name)
            store.inputs.put(run, vars(inputs), run=run)

    def carried_over(self, earlier: Inputs) -> Inputs:
        """Today's state of all that an earlier run used, which this one may never come to read."""
        inputs, present = self.now(), self._packages
        files = {name: self._fingerprint(name) for name in earlier.files}
        versions = {name: present[name].version for name in earlier.versions if name in present}
        inputs.add(replace(earlier, files=files, versions=versions))
        return inputs

    def _fingerprint(self, name: str) -> str | None:
        return (_listing if name.endswith("/") else file_fingerprint)(self._path(name))

    def changes(self, then: Inputs, project: dict[str, str], declared: Iterable[Path]) -> Changes:
        """`project` is the project's files as that run found them."""
        now = self.now()
        names = [name for name, found in then.files.items() if found != self._fingerprint(name)]
        # A run may start to watch only after its imports. Today's imports show what those read.
        for name in now.files.keys() - then.files.keys():
            if name in project and project[name] == now.files[name]:
                continue
            was_read = name in now.readers or name.endswith("/")
            counts = name in project if name.endswith(".py") else was_read
            if counts and _touched_since(self._path(name), then.began):
                names.append(name)
        for module, name in then.modules.items():
            spec = None if module in now.modules else PathFinder.find_spec(module)
            today = now.modules.get(module) or (spec and spec.origin and self._name(spec.origin))
            if today and today != name and self._fingerprint(today) != then.files.get(name):
                names.append(today)
        readers = {
            name: [*then.readers.get(name, ()), *now.readers.get(name, ())]
            for name in names
            if not any(fnmatch.fnmatch(name, pattern) for pattern in self._ignored)
        }
        readers |= {change: [ANYONE] for change in self._changed_versions(then)}
        readers |= {
            o: [ANYONE] for o, was in then.options.items() if now.options.get(o, was) != was
        }
        return Changes(readers, {self._name(path) for path in declared})

    def _changed_versions(self, then: Inputs) -> Iterator[str]:
        for name, version in then.versions.items():
            package = self._packages.get(name)
            today = package.version if package else "none"
            today = platform.python_version() if name == _PYTHON else today
            before, after = version.partition(" ")[0], today.partition(" ")[0]
            if before != after:
                yield f"{name} ({before}, now {after})"
            elif version != today or (package and package.was_edited(then.began)):
                yield f"the installed files of {name}"


def stored_inputs(store: Store, run: str) -> Inputs | None:
    """None for a run of a release that did not keep them."""
    stored = store.inputs.get(run)
    return Inputs(**stored) if stored else None


def _files_of(names: Iterable[str]) -> dict[str, str]:
    loaded = {name: sys.modules.get(name) for name in names}
    files = {n: vars(m).get("__file__") for n, m in loaded.items() if type(m) is ModuleType}
    return {name: file for name, file in files.items() if isinstance(file, str)}


def _possible_inputs(folder: Path, names: Iterable[str]) -> list[Path]:
    paths = [folder / name for name in changed_files({}, dict.fromkeys(names, ""), ())]
    return [path for path in paths if not is_our_output(path)]


def _listed(folder: Path) -> list[Path]:
    names = [name for name in os.listdir(folder) if name[0] != "." and name != "__pycache__"]
    return [path for path in _possible_inputs(folder, names) if not is_test_module(path.name)]


def _listing(folder: Path) -> str | None:
    with contextlib.suppress(OSError):
        return fingerprint([path.name for path in _listed(folder)])
    return None


def _touched_since(path: Path, moment: float) -> bool:
    """By the time of a change of status, which no copy or move keeps. A lost file has none."""
    if not path.exists():
        return path.parent.exists() and path.parent.stat().st_ctime > moment
    links = [one.lstat() for one in (path, *path.parents) if one.is_symlink()]
    return any(max(one.st_ctime, one.st_mtime) > moment for one in (path.stat(), *links))
