"""`ep.workspace`, and the environment that it makes for each trial."""

import itertools
import os
import re
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalpyramid._environment.tools import tool
from evalpyramid._errors import Error, TrialError, choices
from evalpyramid._introspection.watching import note_read
from evalpyramid._records.describe import ending
from evalpyramid._records.evidence import Folder
from evalpyramid._records.secrets import redactor
from evalpyramid._records.values import Json, fingerprint
from evalpyramid._records.workspace import FileChange, WorkspaceState
from evalpyramid._running.adapters import templates
from evalpyramid._running.adapters.programs import CommandLine, Program, split_command
from evalpyramid._running.workspace import source as sources
from evalpyramid._running.workspace.changes import Changes, Protected, for_the_verifier
from evalpyramid._running.workspace.files import (
    Entry,
    Scanner,
    Tree,
    laid_over,
    matcher,
    opened_inside,
)
from evalpyramid._running.workspace.place import Limits, Outcome, Place
from evalpyramid._running.workspace.sandbox import Sandbox, require_sandbox
from evalpyramid._settings import (
    COUNT,
    POSITIVE,
    SWITCH,
    TEXT,
    TEXTS,
    find_root,
    store_folder,
    validate,
)

PathLike = str | os.PathLike[str]

_MOST_READ = 100_000  # bytes that read_file gives
_VARIED = ("folder", "commit", "files", "hidden", "verify")
_NOT_STARTED = re.compile(r"\A\S*python[\d.]*: (No module named|can't open file)")
_QUOTED = r"""(?s)\\.|'[^']*'|"(?:\\.|[^"\\])*["]"""
# Of every workspace in this process, since one task's may lie where another's agent can read.
_all_hidden: set[Path] = set()


def workspace(
    folder: PathLike,
    *,
    verify: CommandLine | None = None,
    hidden: PathLike | None = None,
    sandbox: bool = False,
    commit: str | None = None,
    ignore: Sequence[str] = (),
    protect: Sequence[str] | None = None,
    readable: Sequence[PathLike] = (),
    variables: Mapping[str, str] | None = None,
    timeout: float = 60.0,
    max_megabytes: int = 500,
    max_processes: int = 200,
) -> Callable[..., Any]:
    """An `env=` that is a fresh copy of a folder, with the tools shell, read_file and write_file.

    Args:
        folder: Relative to the calling file, or else to the current folder.
        verify: A command that is run once on a copy of the result. It passes by exiting with 0.
        hidden: A folder that is laid over that copy, and that the agent is not given.
        sandbox: Run the shell, a command agent and `verify` in bubblewrap.
        commit: Copy the folder as this git commit has it.
        ignore: Patterns of paths whose changes are no evidence, and do not reach `verify`.
        protect: Patterns of paths whose changes do not reach `verify`. By default, the usual names
            of tests and their settings.
        readable: More paths that the sandbox may read.
        variables: For the shell and `verify`, beyond the few such as PATH that they inherit.
        timeout: Seconds for one call of the shell, and for `verify`.
        max_megabytes: How much may be written.
        max_processes: How many may run at once in the sandbox.
    """
    for name, value, rule in (
        ("sandbox", sandbox, SWITCH),
        ("ignore", ignore, TEXTS),
        ("protect", protect, TEXTS),
        ("timeout", timeout, POSITIVE),
        ("max_megabytes", max_megabytes, COUNT),
        ("max_processes", max_processes, COUNT),
    ):
        validate(f"{name} of ep.workspace", value, rule)
    if os.name != "posix":
        raise Error("ep.workspace needs Linux or macOS. On Windows, run pytest in WSL.")
    if not isinstance(readable, list | tuple):
        raise Error(f'readable is {readable!r}, but it takes a list of paths, as ["/opt/tools"].')
    caller = sys._getframe(1).f_globals.get("__file__")
    caller = Path(caller).resolve() if caller else None
    passed = templates.text_mapping(variables, "variables")
    redactor.learn("variables", passed, "the {} given to ep.workspace")
    return _Workspaces(
        _Start(caller).varied(folder=folder, commit=commit, hidden=hidden, verify=verify),
        _Options(
            sandbox,
            (*ignore,),
            None if protect is None else (*protect,),
            (*(_located("readable", path, caller) for path in readable),),
            passed,
            Limits(timeout, max_megabytes, max_processes),
        ),
    )


def _located(option: str, path: object, caller: Path | None) -> Path:
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise Error(f"{option} of ep.workspace is {path!r}, but it must be a path.")
    path = Path(path).expanduser()
    beside = caller.parent / path if caller else path
    return Path(os.path.abspath(beside if beside.exists() or not path.exists() else path))


def _one_command(verify: CommandLine) -> list[str]:
    """With no shell, the rest of `a && b` would be arguments, and only `a` would decide."""
    arguments = split_command(verify)
    is_text = isinstance(verify, str)
    bare = re.sub(_QUOTED, "", str(verify).strip()) if is_text else ""
    if re.search(r"[;&|<>`\n]|\$\(", bare) or (not is_text and {"&&", "||", "|"} & {*arguments}):
        raise Error(
            f"verify is {verify!r}, but it is run without a shell. For one, give "
            '["bash", "-eo", "pipefail", "-c", "a && b"].'
        )
    return arguments


@dataclass(frozen=True)
class _Options:
    """Those that no case varies."""

    sandbox: bool
    ignore: tuple[str, ...]
    protect: tuple[str, ...] | None
    readable: tuple[Path, ...]
    variables: dict[str, str]
    limits: Limits


@dataclass(frozen=True)
class _Start:
    """What a trial starts from, and is verified by."""

    caller: Path | None
    folder: Path = Path()
    commit: str | None = None
    files: Mapping[str, str] | None = None
    hidden: Path | None = None
    verify: Sequence[str] = ()

    def varied(self, **given: Any) -> "_Start":
        for name in given.keys() - _VARIED:
            raise Error(f"A case cannot set a workspace's {name!r}. {choices(name, _VARIED)}")
        validate("commit of ep.workspace", given.get("commit"), TEXT)
        for name in ("folder", "hidden"):
            if name in given and (given[name] is not None or name == "folder"):
                given[name] = _located(name, given[name], self.caller).resolve()
        if "verify" in given:
            given["verify"] = () if given["verify"] is None else _one_command(given["verify"])
        files = templates.text_mapping(given.get("files", self.files), "files")
        given["files"] = {sources.checked_path(path): text for path, text in files.items()}
        start = replace(self, **given)
        if start.hidden and start.folder.is_relative_to(start.hidden):
            raise Error(f"hidden holds the workspace {start.folder}. Give it a folder of its own.")
        _all_hidden.update(filter(None, [start.hidden]))
        return start

    @property
    def secret(self) -> list[Path]:
        """What no agent is given, even if it lies in the folder."""
        store = store_folder(find_root(self.caller.parent if self.caller else None))
        return [
            *filter(None, [self.caller]),
            store,
            store_folder(find_root()),
            *sorted(_all_hidden),
        ]

    def tree(self) -> Tree:
        inside = (path for path in self.secret if self.folder in path.parents)
        left_out = tuple(path.relative_to(self.folder).as_posix() for path in inside)
        if self.commit:
            commit = sources.find_commit(self.folder, self.commit)
            tree = sources.read_commit(self.folder, commit, left_out)
        else:
            tree = sources.read_folder(self.folder, "folder", left_out)
        files = {path: Entry.of(text.encode()) for path, text in (self.files or {}).items()}
        return laid_over(tree, files) if files else tree

    def inputs(self, tree: Tree, hidden: Tree) -> Iterator[str]:
        """The files and folders whose change would outdate a run."""
        if self.commit:
            yield from sources.files_behind(self.folder, self.commit)
        for root, found in (None if self.commit else self.folder, tree), (self.hidden, hidden):
            if root:
                yield from (str(root), *(f"{root}/{path}" for path in found))

    def hidden_tree(self) -> Tree:
        tree = sources.read_folder(self.hidden, "hidden folder") if self.hidden else {}
        if self.hidden and not (tree and self.verify):
            raise Error(
                f"hidden is {self.hidden}, but it is empty or there is no verify to use it."
            )
        return tree


class _Workspaces:
    """What `workspace` returns. Its fingerprint is `describe`, which reads the folders."""

    is_a_workspace = True

    def __init__(self, start: _Start, options: _Options) -> None:
        self._start = start
        self._options = options

    def describe(self, **varied: Any) -> Json:
        start, options = self._start.varied(**varied), self._options
        try:
            commit = start.commit and sources.find_commit(start.folder, start.commit)
            trees = [
                commit or sources.digest_of(start.tree()),
                sources.digest_of(start.hidden_tree()),
            ]
        except Error:  # each trial will say why, and a re-grade needs no folder
            return None
        verify = start.verify and Program(start.verify, None, None, start.caller).describe()
        settings = [options.sandbox, options.ignore, options.protect, vars(options.limits)]
        return fingerprint([trees, verify, settings, templates.without_secrets(options.variables)])

    def __call__(self, **varied: Any) -> Iterator["Workspace"]:
        made = Workspace(self._start.varied(**varied), self._options)
        try:
            yield made
        finally:
            made.place.close()
            made.place.remove()


class Workspace:
    """One trial's copy."""

    is_a_workspace = True  # by which a trial knows it, without loading this package

    def __init__(self, start: _Start, options: _Options) -> None:
        if options.sandbox:
            require_sandbox()
        for path in options.readable:
            if not path.exists():
                raise Error(f"readable names {path}, which does not exist. Correct the path.")
        self._start = start
        self._options = options
        is_repository = bool(start.commit) or (start.folder / ".git").exists()
        self._source = sources.source_of(start.tree(), options.ignore, is_repository=is_repository)
        self._hidden = start.hidden_tree()
        self._verifier = self._find_verifier() if start.verify else None
        tree = self._source.watched
        self._changes = Changes(tree)
        note_read(start.inputs(self._source.tree, self._hidden))
        roots = self._roots = sources.import_roots(start.folder, tree)
        self._protected = Protected(options.protect, start.verify, tree, self._hidden, roots)
        self.place = self._new_place(self._source.tree | self._source.repository)
        self.folder = self.place.folder
        self._scanner = Scanner(self.folder, matcher([*sources.NEVER_SEEN, *options.ignore]))
        self._tree = self._scanner.scan(tree)
        self._ended: WorkspaceState | None = None
        self._lock = threading.Lock()

    @property
    def start(self) -> Folder:
        return self._source.folder

    def has(self, path: str) -> bool:
        return os.path.normpath(path) in self._source.tree

    def _new_place(self, tree: Tree) -> Place:
        options, start, sandbox = self._options, self._start, None
        if options.sandbox:
            beside = find_root(start.caller.parent) if start.caller else Path.cwd()
            private = [Path.home().resolve(), find_root(), beside, start.folder]
            private = [path for path in private if path != path.parent]
            most = options.limits.megabytes * 10**6
            sandbox = Sandbox(options.readable, (*private,), (*start.secret,), most)
        search = os.pathsep.join(f"{{folder}}/{root}" for root in self._roots)
        variables = ({"PYTHONPATH": search} if search else {}) | options.variables
        return Place(tree, options.limits, variables, sandbox)

    @tool
    def shell(self, command: str) -> str:
        """Run a shell command in the workspace. Each call starts anew, in its top folder."""
        shell = "/bin/bash" if os.path.exists("/bin/bash") else "/bin/sh"
        done = self.place.run([shell, "-c", command], self._options.limits.seconds)
        if not done.has_run and self.folder.is_dir():
            raise OSError(f"The sandbox could not be entered: {done.output}")
        return (
            f"{done.output}\n[exit code {done.exit_code}]".lstrip("\n")
            if done.exit_code
            else done.output
        )

    @tool
    def read_file(self, path: str) -> str:
        """Read a text file of the workspace."""
        with opened_inside(self.folder, path, os.O_RDONLY) as file:
            more = os.fstat(file).st_size - _MOST_READ
            text = os.read(file, _MOST_READ).decode(errors="replace")
        return f"{text}\n[cut: {more:,} bytes]" if more > 0 else text

    @tool
    def write_file(self, path: str, content: str) -> str:
        """Write a text file of the workspace, whole. Its folders are made if need be."""
        data = content.encode()
        with (
            opened_inside(self.folder, path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as descriptor,
            open(descriptor, "wb", closefd=False) as file,
        ):
            file.write(data)
        return f"Wrote {path}."

    def snapshot(self) -> WorkspaceState:
        with self._lock:
            if self._ended:
                return self._ended
            try:
                self._tree = tree = self._scanner.scan()
            except Error as error:
                raise TrialError(str(error), who="agent", kind="workspace limit") from None
            paths = self._changes.paths(tree)
            files = {sources.readable_name(p): c for p, c in self._changes.of(tree, paths).items()}
        # Its first commit is in a pack, which a repository that was made anew has none of.
        if self._source.repository and not (
            (self.folder / ".git/HEAD").exists() and any(self.folder.glob(".git/objects/*/*.pack"))
        ):
            files[".git"] = FileChange("removed", "folder")
        tests = [path for path in paths if self._protected.holds(path, tree.get(path))]
        return WorkspaceState.of(files, [*map(sources.readable_name, tests)])

    def finish(self, seconds: float | None, asked: str) -> None:
        """The agent has ended. With `seconds` to do it in, verify what it left."""
        self.place.close()
        if why := self.place.why_too_large():
            self._ended = WorkspaceState()
            raise TrialError(f"I{why[1:]}.", who="agent", kind="workspace limit")
        state = self._ended = self.snapshot()
        if self._verifier is None or seconds is None:
            return
        tree, protected = self._tree, self._protected
        shown = [p for p in self._changes.paths(tree) if not protected.holds(p, tree.get(p))]
        ignored = {p: e for p, e in self._source.tree.items() if p not in self._source.watched}
        if settings := self._source.repository.get(".git/config"):
            ignored |= sources.history_in(self.folder) | {".git/config": settings}
        unchanging = laid_over(ignored, self._hidden)
        place = self._new_place(for_the_verifier(self._source.watched, tree, shown, unchanging))
        arguments, named = self._verifier
        arguments = [part.replace("{folder}", str(place.folder)) for part in arguments]
        try:
            done = place.run(arguments, min(seconds, self._options.limits.seconds), named)
        except OSError as error:
            done = Outcome(127, str(error), has_run=True)
        finally:
            place.close()
            place.remove()
        has_started = done.exit_code not in (126, 127) and not _NOT_STARTED.match(done.output)
        if not (done.has_run and (has_started or self._lacks_the_agents_file(done.output, asked))):
            raise self._unverified(ending(done.output.strip(), 1_000))
        output = done.output.replace(str(place.folder), ".")
        self._ended = replace(
            state, verified=done.exit_code == 0, exit_code=done.exit_code, output=output
        )

    def _lacks_the_agents_file(self, output: str, asked: str) -> bool:
        """Whether what `verify` could not start is what the agent was asked for, or has changed."""
        changed = self._ended.changed if self._ended else []
        theirs = {Path(word).name for word in (*re.findall(r"[\w./-]*\w", asked), *changed)}
        named = {Path(word).name for part in self._start.verify for word in part.split()}
        files = {*named, *(f"{name}.py" for name in named)} & theirs
        is_a_path = ("." in name or f"/{name}" in " ".join(self._start.verify) for name in files)
        paths = itertools.compress(files, is_a_path)
        return any(name.removesuffix(".py") in output for name in paths)

    def _find_verifier(self) -> tuple[list[str], list[Path]]:
        """Before the agent starts. A relative path is in the copy, and never beside the test."""
        program = Program(self._start.verify, None, None, self._start.caller)
        arguments, named = program.anchored(lambda path: True)
        search = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ.get('PATH', '')}"
        if "/" not in arguments[0] or os.path.isabs(arguments[0]):
            if (found := shutil.which(arguments[0], path=search)) is None:
                raise self._unverified(f"{arguments[0]!r} was not found, or is not executable")
            arguments[0] = found
            named.append(Path(found))
        return arguments, named

    def _unverified(self, why: str) -> TrialError:
        message = f"verify could not be run, so the agent was not graded. Correct it: {why}"
        return TrialError(message, who="environment", kind="verifier")
