"""Running trials on Dask workers.

Dask reruns a lost worker's tasks without a word, which could repeat a refund and hide a crash. So
each trial is pinned to one worker, and if that worker goes, the trial is recorded as errored.
"""

import contextlib
import logging
import os
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from evalpyramid._errors import Error, StopRun, require
from evalpyramid._records.evidence import Evidence, Failure
from evalpyramid._running import handover
from evalpyramid._running.job import Job
from evalpyramid._running.runner import Deliver

_POLL_SECONDS = 0.25
_SILENT_SECONDS = 5.0  # with no heartbeat, a worker past its deadline is taken to be stuck
_NO_WORKER_SECONDS = 60.0
_CONNECT_SECONDS = 10


@dataclass
class _RemoteTrial:
    """A trial that waits for a worker, or is on one."""

    ticket: int
    packed: bytes
    seed: int
    timeout: float
    worker: str = ""
    future: Any = None
    sent: float = 0.0
    heartbeat: float | None = None  # its worker's last, by the scheduler's clock
    heard: float = 0.0  # when that changed, by ours


def _connect(address: str) -> tuple[Any, Any]:
    """The client, and the cluster if it is our own."""
    distributed = require("distributed", extra="cluster", purpose="--eval-cluster")
    if local := re.fullmatch(r"local(?::([1-9]\d*))?", address):
        cluster = distributed.LocalCluster(
            n_workers=int(local[1] or os.cpu_count() or 1),
            threads_per_worker=1,
            host="127.0.0.1",  # without these two, Dask looks for a route to the outside
            protocol="tcp://",
            dashboard_address=None,
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            memory_limit=0,
            silence_logs=logging.CRITICAL,
        )
        return distributed.Client(cluster, set_as_default=False), cluster
    if not re.fullmatch(r"((tcp|tls)://)?[^/\s]+:\d+", address) or address.startswith("local:"):
        raise Error(
            f"--eval-cluster is {address!r}, but it must be local, local:WORKERS, or a "
            "scheduler's address such as tcp://scheduler:8786."
        )
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False), None
    except (OSError, ValueError) as error:
        raise Error(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "or use --eval-cluster local."
        ) from None


class ClusterRunner:
    """A `Runner` on Dask. One thread of its own sends the trials and collects them."""

    def __init__(
        self, address: str, concurrency: int, deliver: Deliver, stop: Callable[[StopRun], None]
    ) -> None:
        self._client, self._cluster = _connect(address)
        self._concurrency = concurrency
        self._deliver = deliver
        self._stop = stop
        self._packed: dict[int, tuple[Job, bytes]] = {}
        self._waiting: deque[_RemoteTrial] = deque()
        self._active: list[_RemoteTrial] = []
        self._workers: dict[str, Any] = {}
        self._ended: set[str] = set()  # workers that were told to go, and may still be listed
        self._last_listed = 0.0
        self._last_had_workers = time.monotonic()
        self._halted = False
        self._closing = False
        self._wake = threading.Event()
        self._thread = threading.Thread(target=self._run, name="evalpyramid-cluster", daemon=True)
        self._thread.start()

    def submit(self, ticket: int, job: Job, seed: int) -> None:
        known = self._packed.get(id(job)) or (job, handover.pack(job))
        if job.replay is None:  # or it serves this one trial alone
            self._packed[id(job)] = known
        self._waiting.append(_RemoteTrial(ticket, known[1], seed, job.timeout))
        self._wake.set()

    def withdraw(self) -> list[int]:
        tickets = []
        with contextlib.suppress(IndexError):
            while True:
                tickets.append(self._waiting.pop().ticket)
        return tickets

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        self._thread.join(_CONNECT_SECONDS)
        for trial in self._active if self._cluster else ():
            self._end_worker(trial.worker)
        with contextlib.suppress(OSError, RuntimeError):
            self._client.close()
            if self._cluster:
                self._cluster.close()

    def _run(self) -> None:
        while not self._closing:
            try:
                self._list_workers()
                for trial in list(self._active):
                    self._collect(trial)
                self._send()
            except Exception as error:
                self._halt(f"The Dask scheduler was lost ({type(error).__name__}: {error}).")
                while self._active:
                    self._deliver(self._active.pop().ticket, _lost("The scheduler was lost."))
            self._wake.wait(_POLL_SECONDS)
            self._wake.clear()

    def _halt(self, why: str) -> None:
        """Trials that have not started stay pending, so that the run can be resumed."""
        self._halted = True
        self._stop(StopRun(why))

    def _list_workers(self) -> None:
        now = time.monotonic()
        if now - self._last_listed < _POLL_SECONDS:
            return
        self._last_listed = now
        scheduler = self._client.scheduler
        listing = self._client.sync(
            scheduler.identity, n_workers=-1, callback_timeout=_NO_WORKER_SECONDS
        )
        self._workers = listing["workers"]
        self._ended &= self._workers.keys()
        if self._workers or not self._waiting:
            self._last_had_workers = now
        elif now - self._last_had_workers > _NO_WORKER_SECONDS:
            self._halt("The Dask scheduler has no worker. Start one with `dask worker ADDRESS`.")

    def _send(self) -> None:
        busy = Counter(trial.worker for trial in self._active)
        while not self._halted and len(self._active) < self._concurrency:
            free = [
                address
                for address, worker in self._workers.items()
                if busy[address] < worker["nthreads"] and address not in self._ended
            ]
            try:
                worker, trial = min(free, key=busy.__getitem__), self._waiting.popleft()
            except (ValueError, IndexError):
                return
            busy[worker] += 1
            trial.worker, trial.sent = worker, time.monotonic()
            self._active.append(trial)
            trial.future = self._client.submit(
                handover.work, trial.packed, trial.seed, workers=[worker], pure=False
            )
            trial.future.add_done_callback(lambda _: self._wake.set())

    def _collect(self, trial: _RemoteTrial) -> None:
        worker, status = self._workers.get(trial.worker), trial.future.status
        if worker is None or status in ("lost", "cancelled"):
            evidence = _lost(f"The worker {trial.worker} went away during the trial.")
        elif status == "finished":
            try:
                evidence = handover.unpack_evidence(trial.future.result(_SILENT_SECONDS))
            except (OSError, TimeoutError):
                return  # the next listing tells whether its worker has gone
        elif status == "error":
            self._handle_error(trial)
            return
        elif self._is_stuck(trial, worker):
            message = f"It had not finished after {trial.timeout:g} s, and its worker was stuck."
            evidence = Evidence(error=Failure("agent", "time-out", message), tool_log="missing")
        else:
            return
        self._active.remove(trial)
        trial.future.release()
        if evidence.error and evidence.error.kind == "time-out" and worker:
            self._end_worker(trial.worker)
        self._deliver(trial.ticket, evidence)

    def _handle_error(self, trial: _RemoteTrial) -> None:
        error = trial.future.exception()
        self._active.remove(trial)
        if type(error).__name__ == "KilledWorker":
            self._deliver(trial.ticket, _lost(f"The worker {trial.worker} died during the trial."))
            return
        self._waiting.appendleft(trial)
        self._halt(
            f"The worker {trial.worker} cannot load the task ({type(error).__name__}: {error}). "
            "Install your project and this version of evalpyramid on every worker."
        )

    @staticmethod
    def _is_stuck(trial: _RemoteTrial, worker: Any) -> bool:
        """Code that holds the interpreter's lock stops the worker's own clock too."""
        overdue = time.monotonic() - trial.sent > trial.timeout + _SILENT_SECONDS
        if worker.get("last_seen") != trial.heartbeat:
            trial.heartbeat, trial.heard = worker.get("last_seen"), time.monotonic()
        return overdue and time.monotonic() - trial.heard > _SILENT_SECONDS

    def _end_worker(self, address: str) -> None:
        """A thread cannot be killed, but a process of our own can. Its nanny starts another."""
        for nanny in self._cluster.workers.values() if self._cluster else ():
            if nanny.worker_address == address and nanny.process and nanny.process.process:
                self._ended.add(address)
                self._client.sync(nanny.process.process.kill)


def _lost(message: str) -> Evidence:
    return Evidence(error=Failure("environment", "lost worker", message), tool_log="missing")
