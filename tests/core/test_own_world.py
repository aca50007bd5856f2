"""No trial sees another's objects or patches, and a body's patch comes too late."""

import pytest
from support.agents import Notes, failure
from support.suites import by_task, outcomes, write_suite

import evalpyramid as ep

SHARING = """
import functools, logging, types
class Box:
    def __init__(self, seen): self._seen = seen
    def snapshot(self): return len(self._seen)
    @ep.tool
    def note(self): self._seen.append(1)
class Attribute(Box):
    _seen = []
    def __init__(self): pass
class Default(Box):
    def __init__(self, seen=[]): self._seen = seen
@dataclass(slots=True)
class Store:
    rows: dict
class Nested(Box):
    def __init__(self, template={"rows": []}): self._store = Store(dict(template))
    _seen = property(lambda self: self._store.rows["rows"])
SEEN, GLOBAL, CATALOGUE = [], [], {"rows": [{"price": 1}]}
class Global:
    def snapshot(self): return len(GLOBAL)
    @ep.tool
    def note(self): GLOBAL.append(1)
def yields(): yield Box(SEEN)
def reads():
    box = Box(seen := [])
    box.catalogue, box.logger = CATALOGUE, logging.getLogger("shop")
    yield box
def notes(tools): tools.note(); time.sleep(0.05); logging.getLogger("shop").info("noted")
"""
SHARED = ["functools.partial(Box, [])", "Attribute", "Default", "Nested", "Global", "yields"]


@pytest.mark.parametrize(("concurrency", "right"), [(1, 1), (4, 0)])
def test_an_object_that_trials_share_and_change_errs_them(project, concurrency, right):
    tasks = [
        f"@ep.task('x', agent=notes, env={env}, trials=4)\n"
        f"def test_{number}(trial): assert trial.state >= 1\n"
        for number, env in enumerate([*SHARED, "reads"])
    ]
    write_suite(project, SHARING + "".join(tasks))
    result = project.pytest(f"--eval-concurrency={concurrency}")
    *shared, read_only = [passed for _, (passed, _) in sorted(by_task(project).items())]
    assert (read_only, all(right <= passed <= 1 for passed in shared)) == (4, True), result.text
    assert "is one object for several trials" in result.text


def test_one_test_may_share_between_its_runs_but_not_between_its_trials(project):
    tests = """
def test_two_runs():
    make = functools.partial(Box, [])
    assert [ep.run(notes, "x", env=make).state for _ in "ab"] == [1, 2]
@pytest.mark.agent_eval(trials=3)
def test_repeated(): assert ep.run(notes, "x", env=Default).state
def resets(): SEEN.clear(); return Box(SEEN)
@ep.task("x", agent=notes, env=resets, trials=3)
def test_reset(trial): assert trial.state == 1
"""
    write_suite(project, SHARING + tests)
    project.pytest("--eval-concurrency=1")
    passed = {name: passed for name, (passed, _) in by_task(project).items()}
    assert passed == {"test_two_runs": 1, "test_repeated": 1, "test_reset": 3}


def test_a_marked_test_may_not_hand_one_environment_to_its_trials(project):
    tests = """
wide = pytest.fixture(lambda: Shop(), scope="module", name="wide")
other = pytest.fixture(lambda: Shop(), scope="module", name="other")
fresh = pytest.fixture(lambda: Shop(), name="fresh")
def refunds(shop): return len(ep.run(good, "x", env=shop).state.refunds)
thrice = pytest.mark.agent_eval(trials=3)
@thrice
def test_shared(wide): assert refunds(wide)
@thrice
def test_only_read(wide): assert ep.run(echo, "x", env=wide).reply
@thrice
def test_fresh(fresh): assert [refunds(fresh), refunds(fresh)] == [1, 2]
@thrice
def test_reset(other):
    other.refunds.clear()
    assert [refunds(other), refunds(other)] == [1, 2]
def test_one(wide): assert refunds(wide) == 2
def test_two(wide): assert refunds(wide) == 3
"""
    write_suite(project, tests)
    result = project.pytest()
    passed = {name[5:]: passed for name, (passed, _) in by_task(project).items()}
    assert passed == {"shared": 1, "only_read": 3, "fresh": 3, "reset": 3, "one": 1, "two": 1}
    assert "The environment Shop is one object for several trials" in result.text


@pytest.mark.parametrize("options", [[], ["--eval-isolate"]])
def test_a_failure_in_a_tear_down_outlasts_a_regrade(project, options):
    tests = """
SEEN = []
@pytest.fixture(autouse=True)
def unseen():
    SEEN.clear()
    yield
    assert not SEEN
def agent(message): SEEN.append(message); return "ok"
@ep.task("x", agent=agent, trials=2)
def test_task(trial): assert trial.reply == "ok"
@pytest.mark.agent_eval(trials=2)
def test_marked(): assert ep.run(agent, "x").reply == "ok"
@ep.task("x", agent=agent, trials=2)
def test_loosened(trial): assert trial.reply == "no"
"""
    write_suite(project, tests)
    project.pytest(*options)
    write_suite(project, tests.replace('"no"', '"ok"'))
    for _ in range(2):
        project.pytest("--eval-regrade", "latest")
        assert outcomes(project) == (0, 6, 0, 0)


PATCHING = """
import app, asyncio, contextlib, itertools, os
from unittest import mock
def fake(): return "fake"
def mocks():
    with mock.patch("app.pay", fake): yield Shop()
def assigns():
    real, app.pay = app.pay, fake
    yield Shop()
    app.pay = real
async def monkeypatches():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(app, "pay", fake)
        yield Shop()
class Manager:
    def __enter__(self): self._patch = mock.patch.object(app, "pay", fake); self._patch.start()
    def __exit__(self, *_): self._patch.stop()
@contextlib.contextmanager
def helper():
    from unittest.mock import patch
    with patch("app.pay", fake): yield
def delegates():
    with helper(): yield Shop()
turns = itertools.count()
def pays(): time.sleep(0.02 * (next(turns) % 3 + 1)); return app.pay()
"""


def test_an_environments_patch_covers_its_own_trial_and_no_other(project):
    project.write("app.py", "def pay(): return 'real'")
    tasks = [
        f"@ep.task('x', agent=pays, env={env}, trials=3)\n"
        f"def test_{env}(trial): assert trial.reply == {'real' if env == 'Shop' else 'fake'!r}\n"
        for env in ("mocks", "Shop", "assigns", "monkeypatches", "Manager", "delegates")
    ]
    later = """
def test_gathered():
    async def main():
        return await asyncio.gather(*(ep.run_async(pays, "x", env=mocks) for _ in "abc"))
    assert [trial.reply for trial in asyncio.run(main())] == ["fake"] * 3
def test_later(): assert app.pay() == "real"
"""
    write_suite(project, PATCHING + "".join(tasks) + later)
    result = project.pytest()
    assert result.code == 0, result.text


LATE = [
    "monkeypatch.setattr(app, 'pay', fake)",
    "monkeypatch.setenv('MODE', 'test')",
    "with mock.patch('app.pay'): pass",
    "mock.patch.object(app, 'pay').start()",
    "with mock.patch.dict(os.environ, MODE='test'): pass",
    "with contextlib.suppress(Exception), helper(): pass",
    "app.pay = fake",
    "import app as local; local.pay = fake",
    "setattr(app, 'pay', fake)",
    "Shop.refund = fake",
    "os.environ['MODE'] = 'test'",
    "next(assigns())",
]
HARMLESS = [
    "app.count += 1",
    "shop = Shop(); shop.refunds = [os.environ.get('MODE')]",
    "found = {}; found[os.environ['PATH']] = app.pay",
    "mock.Mock().pay = fake",
]


def test_a_patch_in_the_body_is_an_error(project):
    project.write("app.py", "count = 0\ndef pay(): return 'real'")
    tasks = [
        f"@ep.task('x', agent=echo)\ndef test_{number:02}(trial, monkeypatch):\n"
        f"    {line}\n    assert trial.reply\n"
        for number, line in enumerate(LATE + HARMLESS)
    ]
    right = """
@ep.task("x", agent=echo)
@mock.patch("app.pay", fake)
def test_decorated(trial): assert trial.reply
@ep.task("x", agent=echo)
@mock.patch("app.pay", fake)
def test_both(trial): app.pay = fake; assert trial.reply
@ep.task("x", agent=echo)
@mock.patch("app.pay", fake)
def test_twice(trial):
    with mock.patch("app.pay"): assert trial.reply
def test_ordinary(monkeypatch):
    assert app.pay() == "real"
    monkeypatch.setattr(app, "pay", fake)
    assert ep.run(pays, "x").reply == "fake"
"""
    write_suite(project, PATCHING + "".join(tasks) + right)
    result = project.pytest()
    lost = {name for name, (passed, _) in by_task(project).items() if not passed}
    assert lost == {"test_both", "test_twice", *(f"test_{n:02}" for n in range(len(LATE)))}
    assert f"{len(lost)} errored" in result.text
    assert "Move the patch to a fixture" in " ".join(result.text.split())


def test_a_run_tells_of_an_agent_that_may_miss_its_message(project):
    write_suite(
        project,
        """
        def demo(query=None): return "ok"
        def other(said=None): return "ok"
        def right(prompt=None, **given): return given["message"]
        @ep.task("x", agent={"demo": demo, "right": right})
        def test_task(trial): assert trial.reply
        @pytest.mark.agent_eval
        def test_ordinary(): assert ep.run(other, "x").reply
        """,
    )
    told = project.pytest().text
    assert told.count("may never see a task's message") == 2
    assert "demo(query=message)" in told
    assert "other(said=message)" in told


@pytest.mark.usefixtures("as_in_a_script")
def test_the_parameters_that_an_agent_may_name():
    def reply(agent):
        return ep.run(agent, "hi", env=Notes).reply

    assert reply(lambda message, env: [message, type(env).__name__]) == ["hi", "Notes"]
    assert reply(lambda env="prod", **more: [env, "env" in more]) == ["prod", False]
    assert reply(lambda question: question) == reply(lambda question, /: question) == "hi"
    assert reply(lambda *, text, tools=None, n=2: [text, len(tools), n]) == ["hi", 1, 2]
    assert reply(lambda seed=0, /, *, text: text) == "hi"
    assert reply(lambda tools, model="m", query="": [model, query]) == ["m", ""]
    assert reply(lambda prompt=None, **more: [prompt, more["message"]]) == [None, "hi"]
    assert reply(lambda prompt=None, **more: [prompt, dict(**more)["message"]]) == [None, "hi"]
    assert reply(lambda text="canned", client=None: [text, client]) == ["canned", None]
    assert "asks for env" in str(failure(lambda env: "ok"))
    with pytest.raises(ep.Error, match="asks for 'question'"):
        reply(lambda question, tools: "ok")
