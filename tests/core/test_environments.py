"""Environments: their tools, faults, state and tear-down."""

import asyncio
import contextlib
import datetime
import decimal
import enum
import inspect
import logging
import sqlite3
import threading
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from pydantic import BaseModel, Field, RootModel
from support.suites import write_suite

import evalpyramid as ep
from evalpyramid._errors import Unknown

pytestmark = pytest.mark.usefixtures("as_in_a_script")


@dataclass
class Ledger:
    paid: list = field(default_factory=list)

    @ep.tool
    def pay(self, cents: int, note: str = "") -> list:
        """Pay the customer."""
        self.paid.append(cents)
        return self.paid

    @ep.tool
    async def pay_later(self, cents: int) -> None:
        await asyncio.sleep(0)
        self.paid.append(cents)


def pays(times=1):
    def agent(tools):
        seen = []
        for _ in range(times):
            try:
                seen.append(tools.pay(cents=1))
            except TimeoutError:
                seen.append("timed out")
        return seen

    return agent


@pytest.mark.parametrize(
    ("fault", "seen", "paid"),
    [
        ({"raises": TimeoutError()}, ["timed out"] * 2, []),
        ({"raises": TimeoutError, "after": True}, ["timed out"] * 2, [1, 1]),
        ({"raises": TimeoutError(), "nth": 1}, ["timed out", [1]], [1]),
        ({"returns": None}, [None, None], []),
        ({"returns": "ok", "after": True}, ["ok", "ok"], [1, 1]),
    ],
)
def test_faults(fault, seen, paid):
    trial = ep.run(pays(2), "", env=Ledger, faults=[ep.fault("pay", **fault)])
    assert (trial.reply, trial.state.paid) == (seen, paid)
    assert len(trial.calls.failed()) == seen.count("timed out")


def test_a_fault_at_a_rate_is_the_same_in_every_run(project):
    write_suite(
        project,
        """
        @ep.task("hi", agent=good, env=Shop, trials=40,
                 faults=[ep.fault("refund", raises=TimeoutError(), rate=0.5)])
        def test_it(trial): assert trial.state.refunds
        """,
    )
    runs = []
    for seed in (0, 0, 1):
        project.pytest("--eval-seed", seed)
        runs.append([trial["passed"] for trial in project.export()])
    assert runs[0] == runs[1] != runs[2]
    assert 8 < sum(runs[0]) < 32


def test_a_hang_lasts_until_the_deadline_unless_the_agent_gives_up():
    async def patient(tools):
        try:
            await asyncio.wait_for(tools.pay_later(cents=1), 0.05)
        except TimeoutError:
            return "gave up"

    hang = [ep.fault("pay_later", hang=True), ep.fault("pay", hang=True)]
    assert ep.run(patient, "", env=Ledger, faults=hang).reply == "gave up"
    with pytest.raises(ep.Error, match="time-out"):
        ep.run(pays(), "", env=Ledger, faults=hang, timeout=0.1)


@pytest.mark.parametrize(
    "options", [{}, {"raises": "boom"}, {"hang": True, "returns": 1}, {"hang": True, "nth": 0}]
)
def test_a_fault_that_makes_no_sense_is_refused(options):
    with pytest.raises(ep.Error):
        ep.fault("pay", **options)


def test_evidence_is_copied_and_state_is_kept_after_each_call():
    def agent(tools):
        tools.pay(1)
        tools.pay(cents=2, note="second").append("tampered")

    trial = ep.run(agent, "", env=Ledger)
    first, second = trial.calls
    assert (first.arguments, first.result) == ({"cents": 1}, [1])
    assert (second.state_before.paid, second.state_after.paid) == ([1], [1, 2])
    assert trial.initial_state == Ledger()
    assert not trial.answered


def test_tools_are_plain_functions_with_schemas():
    def agent(tools):
        pay, later = tools
        assert inspect.isfunction(pay)
        assert inspect.iscoroutinefunction(later)
        assert list(inspect.signature(pay).parameters) == ["cents", "note"]
        return pay.__name__, pay.__doc__, pay.schema["required"], pay.schema["properties"]["cents"]

    name, text, required, cents = ep.run(agent, "", env=Ledger).reply
    assert (name, text, required, cents["type"]) == (
        "pay",
        "Pay the customer.",
        ["cents"],
        "integer",
    )


@pytest.mark.parametrize("kind", ["class", "generator", "async generator", "async manager"])
@pytest.mark.parametrize("agent_is_async", [False, True])
def test_an_environment_can_wrap_something_real(kind, agent_is_async):
    closed = []

    class Database:
        def __enter__(self):
            self.connection = sqlite3.connect(":memory:", check_same_thread=False)
            self.connection.execute("CREATE TABLE paid (cents)")
            return self

        def __exit__(self, *_):
            closed.append(self.connection.close())

        def snapshot(self):
            return self.connection.execute("SELECT cents FROM paid").fetchall()

        @ep.tool
        def pay(self, cents: int):
            self.connection.execute("INSERT INTO paid VALUES (?)", (cents,))

    def generator():
        with Database() as database:
            yield database

    async def async_generator():
        with Database() as database:
            yield database

    async def async_agent(tools):
        return pays()(tools)

    env = {
        "class": Database,
        "generator": generator,
        "async generator": async_generator,
        "async manager": contextlib.asynccontextmanager(async_generator),
    }[kind]
    trial = ep.run(async_agent if agent_is_async else pays(), "", env=env)
    assert (trial.state, closed) == ([(1,)], [None])


def test_tear_down_happens_after_a_time_out():
    closed = threading.Event()

    def env():
        yield Ledger()
        closed.set()

    with pytest.raises(ep.Error, match="time-out"):
        ep.run(lambda: closed.wait(30), "", env=env, timeout=0.05)
    assert closed.is_set()


def test_streamed_events_are_reported_and_never_observed():
    async def agent(tools):
        yield {"type": "thought", "text": "I should pay"}
        yield {"type": "tool_call", "name": "pay", "arguments": {"cents": 5}}
        yield {"type": "tool_result", "name": "pay", "result": "ok"}
        yield {"type": "usage", "input_tokens": 7, "output_tokens": 2, "cost_usd": 0.01}
        yield "Paid "
        yield "you."

    trial = ep.run(agent, "", env=Ledger)
    assert [step.kind for step in trial.steps] == ["thought", "tool_call", "tool_result"]
    assert (trial.reply, trial.tokens, trial.cost_usd) == ("Paid you.", 9, 0.01)
    with pytest.raises(Unknown, match="says it called pay, which was not observed"):
        assert not trial.calls


class Colour(enum.Enum):
    RED = "red"


@dataclass(frozen=True)
class Line:
    price: decimal.Decimal
    tags: frozenset


@dataclass
class Rich:
    lines: tuple = (Line(decimal.Decimal("49.00"), frozenset({"a"})),)
    due: dict = field(default_factory=lambda: {42: datetime.date(2030, 1, 2), "$type": Colour.RED})
    _client: object = field(default=logging.root, compare=False)


def test_state_comes_back_as_the_types_that_it_was_made_of():
    assert ep.run(lambda: "", "", env=Rich).state == Rich()


def test_a_result_is_stored_whatever_its_fields_are_called_and_however_it_iterates():
    class Listing(BaseModel, extra="allow"):
        keys: list[str]

    class Names(RootModel[list[str]]):
        def __iter__(self):
            return iter(self.root)

    @dataclass
    class Draft:
        text: str
        sent: bool = field(init=False)

    class Bucket:
        @ep.tool
        def read(self):
            return Listing(keys=["a"], page=2), Names(["ab"]), Draft("Hi")

    trial = ep.run(lambda tools: bool(tools.read()), "Go", env=Bucket)
    listing, names, draft = trial.calls[0].result
    assert (listing.keys, listing.page, [*names], draft.text) == (["a"], 2, ["ab"], "Hi")


def test_a_plain_tool_has_pydantics_schema_and_conversions():
    class Desk:
        @ep.tool
        def plain(self, order_id: int, *, share: float, urgent: bool, title: str):
            return order_id, share

        @ep.tool
        def annotated(
            self, order_id: Annotated[int, ""], *, share: float, urgent: bool, title: str
        ):
            return order_id, share

    def agent(tools):
        sloppy = {"order_id": "42", "share": 1, "urgent": True, "title": "x"}
        exact = sloppy | {"order_id": 42, "share": 1.0}
        return [
            (tool.schema, repr([tools(tool.__name__, a) for a in (sloppy, exact)]))
            for tool in tools
        ]

    plain, annotated = ep.run(agent, "hi", env=Desk).reply
    assert plain == annotated
    assert plain[1] == "[(42, 1.0), (42, 1.0)]"


def test_a_models_call_gets_field_defaults_and_a_strange_name_is_logged():
    class Index:
        @ep.tool
        def search(self, limit: int = Field(3, description="How many")):
            return limit

    def agent(tools):
        with pytest.raises(LookupError):
            tools(["search"], "{}")
        return tools("search", "{}")

    trial = ep.run(agent, "hi", env=Index)
    assert (trial.reply, len(trial.calls.failed())) == (3, 1)
