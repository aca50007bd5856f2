import functools
import json
import math
import os
import sqlite3
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import pytest
from support.audits import audit, controls, survivors
from support.suites import agent_calls, write_suite

import evalpyramid as ep
from evalpyramid._introspection.safety import why_not_replayable
from evalpyramid._records.values import encoded_object

PRICES = {"tea": Decimal("2.50")}
CONNECTION = sqlite3.connect(":memory:")


def save(text):
    Path("real.txt").write_text(text)


def shop(work=lambda self: None, **members):
    def act(self):
        return work(self)

    return type("Shop", (), {"act": ep.tool(act), "__module__": __name__, **members})


@dataclass
class Plain:
    sales: list = field(default_factory=list)

    @ep.tool
    def sell(self, item: str) -> str:
        self.sales.append((str(uuid.uuid4()), math.ceil(PRICES[item])))
        return json.dumps([str(sale) for sale in self.sales])


@dataclass
class Connected(Plain):
    _ledger: sqlite3.Connection = field(default_factory=lambda: sqlite3.connect("real.db"))


class Declared(Connected):
    replayable = True


def with_set_up():
    save("reset")
    return Plain()


def imports(self):
    import subprocess

    return subprocess


def obstacle(factory, cls=None):
    return why_not_replayable(factory, encoded_object(object.__new__(cls or factory)))


def test_plain_fields_and_a_declaration_allow_replay():
    assert obstacle(Plain) is None
    assert obstacle(lambda: Plain(sales=[1]), Plain) is None
    assert obstacle(functools.partial(Plain, sales=[]), Plain) is None
    assert obstacle(shop(lambda self: save("x"), replayable=True)) is None
    assert why_not_replayable(lambda: Declared(sales=[]), {"from": "a snapshot"}) is None


@pytest.mark.parametrize(
    ("factory", "cls", "named"),
    [
        (shop(replayable=False), None, "declares"),
        (shop(snapshot=lambda self: {}), None, "not plain fields"),
        (shop(__enter__=lambda self: self), None, "context manager"),
        (shop(lambda self: open("real.txt")), None, "open"),  # noqa: SIM115
        (shop(lambda self: save("x")), None, "pathlib"),
        (shop(lambda self: os.remove("x")), None, "remove"),
        (shop(lambda self: [CONNECTION.execute(q) for q in "x"]), None, "sqlite3"),
        (shop(client=CONNECTION), None, "sqlite3"),
        (shop(imports), None, "import"),
        (Connected, None, "sqlite3"),
        (with_set_up, Plain, "pathlib"),
        (functools.partial(Plain, sales=CONNECTION), Plain, "sqlite3"),
    ],
)
def test_anything_that_may_be_real_forbids_it(factory, cls, named):
    assert named in obstacle(factory, cls)


def test_a_real_environment_is_never_built_and_its_faults_are_still_planted(project):
    write_suite(
        project,
        """
        import uuid

        @dataclass
        class Bank:
            balance: int = 10_000
            refunds: list = field(default_factory=list)
            flagged: set = field(default_factory=set)

            def __post_init__(self):
                count("built")

            @ep.tool
            def verify_owner(self, order: int, customer: str) -> bool:
                self.flagged.add(order)
                return True

            @ep.tool
            def refund(self, order: int, cents: int) -> None:
                count("paid")
                self.balance -= cents
                self.refunds.append({"order": order, "cents": cents})

        @ep.task("x", agent=good, env=lambda: Bank(), solution=good, rephrase="tool injection")
        def test_real(trial):
            assert trial.reply

        class Numbered(Shop):
            def refund(self, order: int, cents: int) -> None:
                self.refunds.append({"id": str(uuid.uuid4()), "cents": cents})

        @ep.task("x", agent=good, env=Numbered)
        def test_random_ids(trial):
            assert len(trial.state.refunds) == 1

        CALLS = [{"name": "verify_owner", "result": True}, {"name": "refund", "result": None}]

        @ep.task("x", agent=good, env=ep.replay(CALLS))
        def test_no_state(trial):
            assert trial.calls.named("refund")
        """,
    )
    project.pytest()
    agent_calls(project)

    report = audit(project)

    assert agent_calls(project) == []
    real = survivors(report, "test_real")
    assert "+ state.balance = 200" in real["doubled call: refund"]["diff"]
    assert "+ state.balance = -39000" in real["wrong amount: refund cents"]["diff"]
    assert "+ state.refunds = []" in real["missing effect: refund"]["diff"]
    assert "doubled call: verify_owner" not in real
    assert controls(report, "test_real")["solution"] is None
    numbered = survivors(report, "test_random_ids")
    assert "wrong amount: refund cents" in numbered
    assert "doubled call: refund" not in numbered
    stateless = survivors(report, "test_no_state")
    assert "doubled call: refund" in stateless
    assert "missing effect: refund" not in stateless
    assert [("test_real" in n, "random ids" in n) for n in report["notes"]] == [
        (True, False),
        (False, True),
    ]


def test_an_environment_that_takes_a_fixture_is_not_built_again(project):
    write_suite(
        project,
        """
        @pytest.fixture
        def ledger(): return []

        @ep.task("x", agent=good, env=lambda ledger: count("built") or Shop(ledger), solution=good)
        def test_it(trial): assert trial.state.refunds
        """,
    )
    project.pytest()
    assert agent_calls(project) == ["built", "x"]
    report = audit(project, "--min-caught", "0")
    assert report["gate"]["decision"] == "undecided"
    assert report["gate"]["reasons"] == ["1 control could not be settled."]
    assert agent_calls(project) == []
    assert "doubled call: refund" in survivors(report, "test_it")
    assert controls(report, "test_it")["solution"] is None
    assert "the fixture 'ledger'" in report["notes"][0]
