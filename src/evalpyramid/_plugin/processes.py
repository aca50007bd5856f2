"""What the process of an isolated trial does, whether it was forked or started afresh."""

import os
import sys
from collections.abc import Collection, Generator, Set
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import pytest

from evalpyramid._engine.isolation import Order, send_back
from evalpyramid._engine.scheduler import apply_settings
from evalpyramid._plugin import compat, exits
from evalpyramid._plugin.player import PLAY, Player, Turn
from evalpyramid._records.evidence import Evidence
from evalpyramid._records.grades import PYTEST_CHECK, CheckResult
from evalpyramid._running.generators import random_generators, reseed
from evalpyramid._running.handover import keep_journal, unpack_evidence
from evalpyramid._running.supervisor import Channel
from evalpyramid._tasks.task import Task


@dataclass
class Inherited:
    """What a trial's process starts with. Worked out once, since it touches most of the memory."""

    renewed: Collection[Any] = ()  # the wider fixtures that it must set up again
    modules: Set[str] = field(default_factory=lambda: set(sys.modules))
    generators: Collection[Any] = field(default_factory=random_generators)


def play_in_own_process(
    player: Player,
    item: pytest.Function,
    task: Task,
    order: Order,
    channel: Channel,
    inherited: Inherited,
) -> None:
    run = player.run

    def pay_for(evidence: Evidence) -> Evidence:
        return run.open_store().trials.as_stored(apply_settings(evidence, run.settings))

    exits.uninstall()
    run.today.inputs.watch_anew()
    compat.leave_parent(item, inherited.renewed)
    keep_journal(channel.send, channel.allow, order.seconds)
    channel.allow(order.seconds)
    reseed(inherited.generators, f"{order.task} {order.number}")
    stored = unpack_evidence(order.stored) if order.stored else None
    try:
        turn = Turn(
            task, order.number, stored, pay_for, order.replay, order.attack, is_isolated=True
        )
        played = player.play(item, turn, is_last=True)
    except KeyboardInterrupt:
        compat.tear_down(item.session)
        raise
    for trouble in played.troubles:
        if trouble.fails_its_trial:
            played.checklist.results.append(CheckResult(PYTEST_CHECK, "fail", message=trouble.text))
    played.reads = run.today.inputs.reads(inherited.modules)
    sys.stdout.flush()
    send_back(played, channel)


@dataclass
class FreshWorker:
    """Where a process cannot be forked: pytest is started again, and collects the one file."""

    arguments: list[str]
    directory: Path
    items: dict[str, tuple[str, Path]]  # by task: its item, and that item's file
    shows_output: bool

    def __call__(self, order: Order, channel: Channel) -> None:
        os.chdir(self.directory)
        for descriptor in () if self.shows_output else (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        pytest.main([*self.arguments], plugins=[_Worker(order, channel, *self.items[order.task])])


@dataclass(eq=False)
class _Worker:
    """The hooks that make such a pytest play its trial, and nothing else."""

    _order: Order
    _channel: Channel
    _node: str
    _file: Path

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        compat.run_plainly(config)
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        session.config.args = [str(self._file)]
        session.config.stash[PLAY] = self._play

    def _play(self, player: Player, item: pytest.Function, task: Task) -> NoReturn:
        play_in_own_process(player, item, task, self._order, self._channel, Inherited())
        os._exit(0)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> None:
        for item in session.items:
            if item.nodeid == self._node:
                item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        os._exit(1)
