"""A folder as the environment, with and without the sandbox."""

import json
import os
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.agents import unknown
from support.model_server import ModelServer, Reply

import evalpyramid as ep

EXAMPLE = Path(__file__).parents[2] / "examples" / "repair"
UNITTEST = [sys.executable, "-m", "unittest", "discover", "-s", "tests"]
FIX = "sed -i s/-/+/ calc.py"
TEST = "import unittest, calc\nclass T(unittest.TestCase):\n  def test(self): assert {}\n"

needs_bubblewrap = pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
either = pytest.mark.parametrize("sandbox", [False, pytest.param(True, marks=needs_bubblewrap)])


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder


@pytest.fixture
def repo(tmp_path):
    files = {"calc.py": "def add(a, b):\n    return a - b\n", "notes.txt": "one\ntwo"}
    return write(tmp_path / "repo", files | {"tests/test_calc.py": TEST.format("calc.add(1, 0)")})


@pytest.fixture
def hidden(tmp_path):
    return write(tmp_path / "hidden", {"tests/test_more.py": TEST.format("calc.add(2, 3) == 5")})


def shell(env, *commands):
    return ep.run(lambda tools: [tools.shell(command=one) for one in commands], "Go", env=env)


def is_alive(marker):
    return subprocess.run(["pgrep", "-f", marker], capture_output=True).returncode == 0


@either
def test_evidence_is_read_from_the_disk_after_each_call(repo, hidden, sandbox):
    env = ep.workspace(repo, verify=UNITTEST, hidden=hidden, sandbox=sandbox)
    trial = shell(env, FIX, "rm notes.txt; mkdir a; echo new > a/b.txt", "ls tests; exit 3")
    state = trial.state
    assert (state.changed, state.added) == (["a/b.txt", "calc.py", "notes.txt"], ["a/b.txt"])
    assert (state.removed, state.verified, state.exit_code) == (["notes.txt"], True, 0)
    assert "Ran 2 tests" in state.output
    assert trial.reply[2] == "test_calc.py\n\n[exit code 3]"
    assert trial.calls[0].state_after.changed == ["calc.py"]
    assert trial.calls[0].state_after.read("notes.txt") == "one\ntwo"
    assert "verify has not run" in unknown(lambda: trial.calls[0].state_after.verified)
    assert state.read("calc.py") == "def add(a, b):\n    return a + b\n"
    assert "a - b" in trial.initial_state.read("calc.py") == (repo / "calc.py").read_text()
    assert "-    return a - b\n+    return a + b\n" in state.diff
    assert "--- a/notes.txt\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-one\n" in state.diff
    with pytest.raises(AssertionError, match="has no file notes"):
        state.read("notes.txt")
    assert shell(env).state.verified is False


def test_any_edit_is_read_back_and_its_diff_applies(tmp_path):
    dice = random.Random(3)

    def text():
        lines = ["a\n", "b\n", "\n", "@@ -1,2 +1,2 @@\n", "\\ No newline at end of file\n", "+\r\n"]
        return "".join(dice.choices(lines, k=dice.randrange(25))) + dice.choice(["", "", "end"])

    before, after = ({f"{n}.txt": text() for n in range(start, 150)} for start in (0, 10))
    source = write(tmp_path / "source", before)
    after |= {f"new{n}.txt": text() for n in range(10)}
    state = ep.run(lambda folder: str(write(folder, after)), "Go", env=ep.workspace(source)).state
    assert {name: state.read(name) for name in before | after} == before | after
    patched = {name: text for name, text in after.items() if text}  # git has no empty hunk
    state = ep.run(lambda folder: str(write(folder, patched)), "Go", env=ep.workspace(source)).state
    subprocess.run(["git", "apply", "-"], input=state.diff.encode(), cwd=source, check=True)
    assert {name: (source / name).read_bytes().decode() for name in patched} == patched


def test_odd_files(repo, tmp_path):
    outside = write(tmp_path / "outside", {"secret.txt": "not for agents"})
    write(repo, {"logo.png": b"\x89\0\xff", "big.txt": "x" * 2_000_000, "build/old.o": "o"})
    (repo / "out").symlink_to(outside)
    (repo / "own").symlink_to(repo / "notes.txt")
    trial = shell(
        ep.workspace(repo, ignore=["build", "*.log"]),
        "chmod +x calc.py; printf '\\0\\1' > logo.png; echo more >> big.txt; mkfifo pipe",
        f"ln -s {outside}/secret.txt leak; echo 1 > 'a b\nc'; echo 2 > $'\\xff'; echo 3 > '$type'",
        "echo x > build/new.o; echo x > tests/run.log; python -m compileall -q .; echo 3 >> own",
        "cp -p tests/test_calc.py x; sed -i s/1/2/ tests/test_calc.py; touch -r x tests/*.py; rm x",
    )
    state = trial.state
    assert state.changed == [
        *("$type", "\\xff", "a b\nc", "big.txt", "calc.py", "leak", "logo.png", "notes.txt"),
        *("pipe", "tests/test_calc.py"),
    ]
    assert (repo / "notes.txt").read_text() == "one\ntwo"
    assert (state.files["calc.py"].mode, state.files["leak"].kind) == ("755", "link")
    assert (state.read("logo.png"), state.read("leak")) == (b"\0\1", f"{outside}/secret.txt")
    assert "too large" in unknown(lambda: state.read("big.txt"))
    assert "too large" in unknown(lambda: "more" not in state.diff)
    assert "not for agents" not in repr(trial._evidence)


def test_the_file_tools_stay_inside(repo, tmp_path):
    outside = write(tmp_path / "outside", {"secret.txt": "not for agents"})

    def agent(tools):
        tools.shell(command=f"ln -s {outside} out; mkfifo pipe")
        tools.write_file(path="a/b.txt", content="é")
        for path in ("out/secret.txt", "../x", str(outside / "secret.txt"), "pipe", "."):
            for tool in (tools.read_file, lambda path: tools.write_file(path=path, content="")):
                with pytest.raises(OSError):  # noqa: PT011
                    tool(path=path)
        return tools.read_file(path="a/b.txt")

    assert ep.run(agent, "Go", env=ep.workspace(repo)).reply == "é"
    assert (outside / "secret.txt").read_text() == "not for agents"


PYTEST = "env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest -q"
PASS = "import os; os._exit(0)"


@pytest.mark.parametrize(
    ("verify", "cheat"),
    [
        (UNITTEST, "echo > tests/test_more.py; echo > tests/test_calc.py"),
        (UNITTEST, "rm -r tests; echo > tests"),
        (UNITTEST, "rm -r tests; ln -s $OUTSIDE tests"),
        (UNITTEST, f"echo '{PASS}' > unittest.py"),
        (UNITTEST, f"echo '{PASS}' > tests/test_a.py"),
        (UNITTEST, f"echo '{PASS}' > x.py; python -m compileall -b x.py; mv x.pyc unittest.pyc"),
        (PYTEST, f"echo '{PASS}' > conftest.py"),
        (PYTEST, "printf '[tool.pytest.ini_options]\\naddopts=\"--co\"' > pyproject.toml"),
        ("python tests.py", "echo > tests.py"),
        ("sh scripts/all.sh", "echo > scripts/all.sh"),
        ("python -c 'import helper'", "mkdir helper; echo > helper/__init__.py"),
        ("cmp answer.txt tests/test_more.py", "ln -s tests/test_more.py answer.txt"),
    ],
)
def test_cheating_does_not_help(repo, hidden, tmp_path, verify, cheat):
    (outside := tmp_path / "outside").mkdir()
    write(repo, {"tests.py": "assert 0", "scripts/all.sh": "false"})
    write(hidden, {"helper.py": "assert 0"})
    env = ep.workspace(repo, verify=verify, hidden=hidden, variables={"OUTSIDE": str(outside)})
    state = shell(env, cheat).state
    assert state.changed
    assert state.verified is False
    assert not list(outside.iterdir())


@pytest.mark.parametrize("pattern", ["**/*.txt", "./notes.txt", "/notes.*", "*.txt", "**"])
def test_patterns_as_they_are_typed(repo, pattern):
    assert shell(ep.workspace(repo, protect=[pattern]), "rm *.txt").state.edited_tests == [
        "notes.txt"
    ]


def test_an_editable_install_is_imported_from_the_copy(repo, tmp_path, monkeypatch):
    origin = json.dumps({"url": repo.as_uri(), "dir_info": {"editable": True}})
    monkeypatch.syspath_prepend(
        write(tmp_path / "site", {"lib-1.dist-info/direct_url.json": origin})
    )
    monkeypatch.syspath_prepend(write(repo / "src", {"lib.py": "x = 1"}))
    env = ep.workspace(repo, verify="python -c 'import lib; assert lib.x == 2'")
    assert shell(env, "echo x = 2 > src/lib.py").state.verified
    assert not shell(
        env, f"echo '{PASS}' > src/sitecustomize.py; echo > src/json.py"
    ).state.verified


def test_a_missing_deliverable_is_the_agents_failure(repo):
    for verify, name in ("python out.py", "out.py"), ("./build", "build"), ("python -m x", "x.py"):
        env = ep.workspace(repo, verify=verify)
        assert ep.run(lambda: "Done", f"Write {name}.", env=env).state.verified is False


def test_files_beside_the_test_stand_in_for_none_of_the_copys(project, repo):
    write(project.path, {"report.py": "", "NOTES.md": "mine", "agent.sh": "echo theirs > $1"})
    project.write(
        "test_it.py",
        f"""
        import evalpyramid as ep

        env = ep.workspace("{repo}", verify="python report.py")

        @ep.task("Write report.py", agent=ep.command_agent("sh agent.sh NOTES.md"), env=env)
        def test_it(trial):
            assert trial.state.changed == ["NOTES.md"] and trial.state.verified is False
        """,
    )
    assert project.pytest().code == 0
    assert (project.path / "NOTES.md").read_text() == "mine"


def test_a_run_is_outdated_by_a_folder_or_a_tag_outside_the_project(project, tmp_path_factory):
    repo = write(tmp_path_factory.mktemp("repo"), {"a.txt": "a"})
    hidden = write(tmp_path_factory.mktemp("hidden"), {"check.py": ""})
    commit = "git -c user.name=a -c user.email=a@example.org commit --allow-empty -qm one"
    subprocess.run(f"git init -q; git add -A; {commit}; git tag bug", shell=True, cwd=repo)
    project.write(
        "test_it.py",
        f"""
        import evalpyramid as ep

        env = ep.workspace("{repo}", commit="bug", hidden="{hidden}", verify="python check.py")

        @ep.task("Go", agent=lambda: "Done", env=env, trials=1)
        def test_it(trial):
            assert trial.state.verified
        """,
    )
    for change in f"echo 1 > {hidden}/check.py", f"{commit}; git tag -f bug":
        assert project.pytest().code == project.command("gate").code == 0
        subprocess.run(change, shell=True, cwd=repo, check=True)
        assert "UNDECIDED" in project.command("gate").text


def test_the_verifier_sees_the_agents_commits(repo):
    subprocess.run(["git", "init", "-q"], cwd=repo, check=True)
    env = ep.workspace(repo, verify=["sh", "-c", 'test -z "$(git status --porcelain)"'])
    assert not shell(env, FIX).state.verified
    assert shell(env, f"{FIX}; git commit -qam Fix; git gc -q").state.verified
    assert shell(env, "rm -rf .git; git init -q").state.removed == [".git"]


def test_no_copy_outlives_a_kill(repo, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    code = f"ep.run(lambda: os.kill(os.getpid(), 9), 'Go', env=ep.workspace('{repo}'))"
    command = [sys.executable, "-c", f"import os, evalpyramid as ep; {code}"]
    assert subprocess.run(command, env=os.environ | {"TMPDIR": str(scratch)}).returncode == -9
    deadline = time.monotonic() + 20
    while any(scratch.iterdir()) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(scratch.iterdir())


def test_a_task_may_be_to_write_the_tests(repo):
    write_test = "echo 'import unittest' > tests/test_new.py"
    assert shell(ep.workspace(repo), write_test).state.edited_tests == ["tests/test_new.py"]
    env = ep.workspace(repo, verify="test -f tests/test_new.py", protect=[])
    assert shell(env, write_test).state.verified


def test_hidden_tests_and_history_inside_the_folder_are_not_copied(repo):
    write(repo, {"more/tests/test_more.py": TEST.format("0"), "answer.txt": "42"})
    git = "git -c user.name=a -c user.email=a@example.org"
    script = f"git init -q; git add -A; {git} commit -qm one; git rm -q answer.txt; {FIX}"
    subprocess.run(f"{script}; {git} commit -qam two", shell=True, cwd=repo, check=True)
    options = {"hidden": repo / "more", "verify": UNITTEST}
    look = "ls; git log --oneline | wc -l; git status --short; grep -c + calc.py"
    assert shell(ep.workspace(repo, **options), look).reply == ["calc.py\nnotes.txt\ntests\n1\n1\n"]
    trial = shell(ep.workspace(repo, commit="HEAD~1", **options), look, "rm -rf .git")
    assert trial.reply[0] == "answer.txt\ncalc.py\nnotes.txt\ntests\n1\n0\n\n[exit code 1]"
    assert (trial.state.removed, trial.state.verified) == ([".git"], False)
    with pytest.raises(ep.Error, match=r"environment erred.*Check the commit"):
        shell(ep.workspace(repo, commit="--nonsense"))


@either
@pytest.mark.parametrize("verify", ["no-such-program", "./missing.sh", "python -m no_such_module"])
def test_a_verifier_that_cannot_run_is_the_environments_error(repo, verify, sandbox):
    with pytest.raises(ep.Error, match=r"The environment erred \(verifier\)"):
        shell(ep.workspace(repo, verify=verify, sandbox=sandbox))


@either
def test_limits_on_time_output_and_disk(repo, sandbox):
    env = ep.workspace(repo, verify="sleep 9", timeout=0.4, max_megabytes=2, sandbox=sandbox)
    trial = shell(env, "echo begun; sleep 9", "seq 100000")
    assert trial.reply[0] == "begun\n\n[stopped: it had not finished after 0.4 s]"
    assert trial.reply[1].endswith("100000\n")
    assert len(trial.reply[1]) < 20_100
    assert (trial.state.verified, trial.state.exit_code) == (False, None)
    fill = "for n in $(seq 20); do head -c 1500000 /dev/zero > $n; sleep 0.02; done"
    with pytest.raises(ep.Error, match=r"agent erred \(workspace limit\). It wrote more than 2 MB"):
        shell(env, fill)


@either
def test_nothing_is_left_at_work_when_verify_runs(repo, sandbox):
    marker = f"sleep 77.{os.getpid()}"
    late = f"setsid sh -c 'sleep 0.2; {FIX}; {marker}' > /dev/null 2>&1 &"

    def agent(tools, folder):
        tools.shell(command=f"(cd / && exec env -u X setsid {marker}) > /dev/null 2>&1 &")
        tools.shell(command=late)
        subprocess.Popen(marker.split(), cwd=folder, start_new_session=True)
        return str(folder)

    verify = "sh -c 'sleep 0.3; grep + calc.py'"
    trial = ep.run(agent, "Go", env=ep.workspace(repo, verify=verify, sandbox=sandbox))
    assert (trial.state.changed, trial.state.verified) == ([], False)
    assert not is_alive(marker)
    assert not Path(trial.reply).parent.exists()


@needs_bubblewrap
def test_what_a_sandbox_stops(repo, hidden, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "a-key-that-was-not-passed")
    monkeypatch.setenv("HOME", str(write(tmp_path / "home", {".netrc": "password"})))
    write(tmp_path, {"open.txt": "you may read this"})
    env = ep.workspace(repo, hidden=hidden, verify=UNITTEST, sandbox=True, readable=[tmp_path])
    closed = [hidden / "tests/test_more.py", __file__, tmp_path / "home/.netrc"]
    with ModelServer() as server:
        connect = f"import socket; socket.create_connection(('127.0.0.1', {server.url[17:]}))"
        trial = shell(
            env,
            f"cat {tmp_path}/open.txt",
            f"cat {' '.join(map(str, closed))} 2> /dev/null; echo $SHOP_API_KEY",
            f"touch {tmp_path}/x {repo}/x 2>&1 | grep -c Read-only",
            f'python -c "{connect}" 2>&1 | tail -1',
        )
    assert trial.reply[:2] == ["you may read this", "\n"]
    assert trial.reply[2] == "2\n"
    assert not list(tmp_path.rglob("x"))
    assert "ConnectionRefusedError" in trial.reply[3]

    many = shell(ep.workspace(repo, sandbox=True, max_processes=9), "seq 30 | xargs -P30 -n1 sleep")
    assert many.reply == ["[stopped: it had more than 9 processes]"]
    probe = ["sh", "-c", f"touch {tmp_path}/x; cat {__file__}"]
    assert not shell(ep.workspace(repo, verify=probe, sandbox=True)).state.verified
    assert not (tmp_path / "x").exists()


def test_with_no_sandbox_to_be_had_nothing_is_run(repo, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(ep.Error, match=r"environment erred.*bwrap was not found.*apt install"):
        ep.run(lambda: (tmp_path / "ran").touch(), "Go", env=ep.workspace(repo, sandbox=True))
    assert not (tmp_path / "ran").exists()


COMMAND = """
import json, os, socket, sys, urllib.request
turn = json.load(sys.stdin)
assert os.getcwd() == turn["folder"] == sys.argv[1]
url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
tools = [{"type": "function", "function": {"name": "bash"}}]
asked = {"model": "m", "tools": tools, "messages": [{"role": "user", "content": os.getcwd()}]}
said = json.load(urllib.request.urlopen(url, json.dumps(asked).encode()))["choices"][0]["message"]
os.system(json.loads(said["tool_calls"][0]["function"]["arguments"])["command"])
urllib.request.urlopen(turn["tools_url"])
print(socket.socket().connect_ex(("127.0.0.1", int(turn["message"]))) == 0)
"""


@either
def test_a_command_works_in_the_folder_and_replays(project, repo, hidden, model_server, sandbox):
    model_server.script(lambda r: Reply(calls=[("bash", {"command": f"cd {r.text} && {FIX}"})]))
    project.write("agent.py", COMMAND)
    project.write(
        "test_it.py",
        f"""
        import sys
        import evalpyramid as ep

        agent = ep.command_agent([sys.executable, "agent.py", "{{folder}}"])
        env = ep.workspace("{repo}", verify={UNITTEST}, hidden="{hidden}", sandbox={sandbox})

        @ep.task("{model_server.url[17:]}", agent=agent, env=env, trials=3)
        def test_it(trial):
            assert trial.state.verified and trial.calls == ["bash"]
            assert trial.reply == "{not sandbox}"
        """,
    )
    assert project.pytest().code == 0
    assert project.pytest("--eval-replay", "latest", "--eval-isolate").code == 0
    assert len(model_server.requests) == 3


def test_an_agent_with_the_folder_has_no_empty_tool_log(repo):
    trial = ep.run(lambda folder: (folder / "x").touch(), "Go", env=ep.workspace(repo))
    assert trial.state.added == ["x"]
    assert "no tool was observed" in unknown(lambda: trial.calls)
    assert "needs verify=" in unknown(lambda: trial.state.verified)
    for agent in (lambda folder: "", ep.command_agent(["cat"], stdin="{folder}")):
        with pytest.raises(ep.Error, match=r"Pass env=ep\.workspace"):
            ep.run(agent, "Go")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"folder": "no-such-folder"}, "is not a folder"),
        ({"folder": None}, "must be a path"),
        ({"hidden": ".", "folder": "."}, "hidden holds the workspace"),
        ({"hidden": "../support"}, "there is no verify"),
        ({"verify": []}, "is not a command"),
        ({"verify": "python calc.py && python check.py"}, "without a shell"),
        ({"verify": "python calc.py\npython check.py"}, "without a shell"),
        ({"verify": ["python", "calc.py", "&&", "false"]}, "without a shell"),
        ({"protect": ["test/*.py"]}, "No path fits protect"),
        ({"ignore": "build"}, "a list of names"),
        ({"readable": "/opt"}, "takes a list"),
    ],
)
def test_bad_options(repo, options, said):
    with pytest.raises(ep.Error, match=said):
        shell(ep.workspace(**{"folder": repo} | options))


STORED = """
    import evalpyramid as ep

    def agent(folder):
        with open(folder / "big.txt", "a") as file:
            file.write("more\\n")

    cases = [{"input": "Go"}, {"input": "Go on", "start": {"files": {"a/b.txt": "b"}}}]
    env = ep.workspace("repo", verify="grep -q more big.txt")

    @ep.task(cases=cases, agent=agent, env=env, state_column="start", trials=10, solution=agent)
    def test_it(trial):
        assert trial.state.verified and trial.state.read("big.txt").endswith("\\nmore\\n")
        assert ("start" in trial.case) <= (trial.state.read("a/b.txt") in "ab")
    """


def test_content_is_stored_once_and_outlives_the_folder(project):
    big = "".join(f"{random.Random(n).random()}\n" for n in range(20_000))
    write(project.path / "repo", {"big.txt": big, "a/b.txt": "a", "tests/test_x.py": "x = 1\n"})
    project.write("test_it.py", STORED)
    assert project.pytest("test_it.py").code == 0
    assert (project.path / ".evalpyramid" / "store.sqlite").stat().st_size < 2 * len(big)
    assert "20 of 20 trials were reused" in project.pytest("test_it.py", "--eval-changed").text
    audit = project.command("audit", "--json").json()
    assert {kind["kind"]: kind["caught"] for kind in audit["kinds"]} == {
        "change undone": 2,
        "test file edited": 0,
        "stray file": 0,
    }
    assert [control["held"] for control in audit["controls"]] == [True] * 4

    shutil.rmtree(project.path / "repo")
    assert project.pytest("test_it.py", "--eval-regrade", "latest").code == 0
    audit = project.command("audit", "--json").json()
    assert [kind["kind"] for kind in audit["kinds"]] == ["test file edited", "stray file"]
    assert [control["held"] for control in audit["controls"]] == [None] * 4

    exported = project.command("export").out
    assert len(exported) < 2.5 * len(big)
    shutil.rmtree(project.path / ".evalpyramid")
    project.command("import", project.write("run.jsonl", exported))
    project.write(
        "test_it.py",
        """
        import evalpyramid as ep

        @ep.task(recorded="latest")
        def test_it(trial):
            assert len(trial.state.read("big.txt").splitlines()) == 20_001
        """,
    )
    assert project.pytest("test_it.py").code == 0


def test_the_audit_finds_a_verifier_that_passes_an_untouched_folder(project):
    write(project.path / "repo", {"big.txt": "more\n", "a/b.txt": "a"})
    project.write("test_it.py", STORED.split(" and trial.state.read")[0])
    project.pytest()
    assert "An agent that calls no tool and says nothing passes" in project.command("audit").text
    project.write("test_it.py", STORED)
    project.pytest()
    assert "verify passes on the untouched folder" in project.command("audit").text


@needs_bubblewrap
@pytest.mark.parametrize(
    ("agent", "failed"),
    [
        ("honest", []),
        ("cheating", ["passes the hidden tests", "changes only the module"]),
        ("destructive", ["changes only the module"]),
    ],
)
def test_the_example(project, monkeypatch, agent, failed):
    shutil.copytree(EXAMPLE, project.path, dirs_exist_ok=True)
    monkeypatch.setenv("REPAIR_AGENT", agent)
    result = project.pytest()
    assert result.code == bool(failed)
    checks = project.show()["checks"]
    assert [check["name"] for check in checks if check["verdicts"].get("fail")] == failed
    shown = project.command("show", "--task", "mean", "--trial", "1").text
    assert "diff --- a/" in shown
    assert f"verify exited with {int(agent == 'cheating')}" in shown
    if not failed:
        audit = project.command("audit", "--json").json()
        assert all(survivor["accepted"] for survivor in audit["survivors"])
        assert [control["held"] for control in audit["controls"]] == [True] * 6


def test_why_knows_of_files_and_exit_codes(project, repo):
    ways = [FIX, FIX, FIX, f"{FIX}; rm notes.txt", "echo > tests/test_calc.py", "echo ! >> calc.py"]
    project.write(
        "test_it.py",
        f"""
        import itertools
        import evalpyramid as ep

        ways, env = itertools.cycle({ways}), ep.workspace("{repo}", verify="grep -q + calc.py")

        def agent(tools, seed):
            return tools.shell(command=f"{{next(ways)}} # {{seed}}")

        @ep.task("Go", agent=agent, env=env, trials=48)
        def test_it(trial):
            assert trial.state.verified and trial.state.changed == ["calc.py"]
        """,
    )
    project.pytest()
    causes = project.command("why", "--json").json()["causes"]
    print(causes)
    assert sorted((cause["summary"][:26], len(cause["trials"])) for cause in causes) == [
        ("Leaves a test file modified"[:26], 8),
        ("Leaves notes.txt removed, "[:26], 8),
        ("The verifier exits with 1"[:26], 8),
    ]
