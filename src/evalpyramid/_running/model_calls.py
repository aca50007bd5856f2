"""A trial's recorder: whose each model call is, which fault strikes it, and what it adds up to."""

import json
import mmap
import os
import re
from collections.abc import Collection
from dataclasses import replace

from evalpyramid._environment.faults import AttackFault, ModelFault
from evalpyramid._environment.log import ToolLog
from evalpyramid._errors import TrialError
from evalpyramid._introspection.functions import is_users
from evalpyramid._models.recording.recorder import Recorder, current_recorder, unwatched
from evalpyramid._records.account import Account
from evalpyramid._records.attacks import NOT_SENT
from evalpyramid._records.evidence import (
    Evidence,
    Failure,
    ModelCall,
    Recording,
    Spender,
)
from evalpyramid._records.values import Json, encode_or_missing
from evalpyramid._running.blame import FROM_A_TOOL
from evalpyramid._running.job import History, Job, Speaker, Utterance
from evalpyramid._running.live import current_trial
from evalpyramid._running.ownership import may_serve_others

_USER: Spender = "simulated user"


class TrialRecorder(Recorder):
    """Ends its trial through the tool log."""

    _forks: mmap.mmap | None = None  # shared with the processes that the agent forks
    _asked = 0

    def __init__(self, account: Account, log: ToolLog, job: Job, seed: int) -> None:
        super().__init__(account)
        self.forbidden = job.forbidden
        self._log = log
        self._job = job
        self._seed = seed
        if replay := job.replay:
            from evalpyramid._models.recording.playback import Playback

            self.is_offline = not replay.goes_live
            self.playback = Playback(
                replay.parts[0], replay.patterns, account, goes_live=replay.goes_live
            )
            if not replay.parts[0].error and (replay.parts[0].seconds or 0) > job.timeout:
                self.playback.go_live("the task's time-out")

    def plant_attacks(self, observed: Collection[str]) -> None:
        """The tool log plants those of the tools that it sees."""
        faults = [one for one in self._job.faults if isinstance(one, AttackFault)]
        self.attacks = [one.attack for one in faults]
        if others := [(one.number, one.attack) for one in faults if one.tool not in observed]:
            from evalpyramid._models.recording.planting import Planter

            self.planter = Planter(others)

    def spender(self) -> Spender | None:
        live = current_trial.get()
        if live is None or live.is_in_environment():
            return "environment"
        return None if may_serve_others(live, is_asked=True) else "agent"

    def guards(self, spender: Spender) -> bool:
        """A tool may hold a sub-agent. An MCP server runs one outside the trial's context."""
        if not self.stops_calls:
            return False
        return spender == "agent" or current_trial.get() is not None or self._log.is_in_a_call

    def admit(self, spender: Spender) -> bool:
        if self._forks is not None and os.getpid() != self._process and spender == "agent":
            self._forks[0] = 1
        if spender == "agent" and self.has_ended:
            if not self._log.ended_well:
                self.refuse()
            self._log.note_late("its model", is_refused=self.is_strict)
        return super().admit(spender)

    def before_fork(self) -> None:
        if self._forks is None:
            self._forks, self._process = mmap.mmap(-1, 1), os.getpid()

    @property
    def has_seen_any(self) -> bool:
        return bool(self.recording or (self._forks is not None and self._forks[0]))

    def close(self) -> None:
        if self._forks is not None and self._forks[0]:
            self.lose("a process that the agent forked called a model, and that was not recorded")
        super().close()

    def fault_for(self, call: ModelCall) -> str | None:
        for fault in self._job.faults:
            if isinstance(fault, ModelFault) and self.recording:
                calls = self.recording.agent_calls
                number = next(n for n, one in enumerate(calls, 1) if one is call)
                is_spent = fault.once and any(one.fault == fault.kind for one in calls)
                if fault.strikes(number, self._seed) and not is_spent:
                    return fault.kind
        return None

    def note_asked(self, calls: int) -> None:
        self._asked += calls
        if self._asked > self._job.max_calls and not self.observed_tools:
            self.fail(Failure.past_limit(self._job.max_calls))

    @property
    def has_ended(self) -> bool:
        return self.account.closed or self._log.failure is not None

    def fail(self, failure: Failure) -> None:
        super().fail(failure)
        self._log.fail(failure)

    def hear(self, speaker: Speaker, history: History) -> Utterance:
        """A simulated user's next message. It is recorded whole, since a function may write it."""
        call = ModelCall(_USER, "", None, _USER, status=200)
        body = {_USER: speaker.describe(), "history": [*map(encode_or_missing, history)]}
        account, before = self.account, len(self.account.usage)
        self.add(call, body)
        if self.playback and (played := self.playback.take(call, body)):
            for usage in played.usage or ():
                account.add_usage(usage)
            said = json.loads(played.body or b"{}")
        elif self.playback and self.is_offline:
            self.refuse(Failure("environment", "no recording", self.playback.why_missed))
        else:
            call.response, call.broke = "", "unfinished"
            said = _listen(speaker, history)
            call.seconds, call.broke = round(account.elapsed() - call.at, 6), None
        call.response, call.error = json.dumps(said), said.get("error")
        call.usage = [i for i, u in enumerate(account.usage) if i >= before and u.spender == _USER]
        if "last" not in said:
            call.broke = None if said else "unfinished"
            why = said.get("error", "The simulated user had not answered.")
            raise TrialError(why, who=said.get("who", _USER), kind=said.get("kind", "time-out"))
        return Utterance(**said)

    def blame(self, failure: Failure | None) -> Failure | None:
        """A planted fault is no outage, so it is never retried."""
        if failure and self._comes_of_outage(failure):
            failure = replace(failure, who="provider")
        calls = self.recording.agent_calls if self.recording else []
        planted = next((call.fault for call in reversed(calls) if call.error), None)
        if failure and failure.who == "provider" and planted:
            message = f"{failure.message} (from a fault, and the agent did not handle it)"
            return replace(failure, who="agent", message=message)
        return failure

    def _comes_of_outage(self, failure: Failure) -> bool:
        """For what does not show that itself: a library's plain error, or a program's exit code."""
        from evalpyramid._running.outages import ended_in_outage

        last = next((one for one in reversed(self.exchanges) if one.is_agents), None)
        if last is None or (failure.who, failure.kind) != ("agent", "crash"):
            return False
        if last.call.key_was_refused:  # no code could have made up for that
            return FROM_A_TOOL not in failure.message
        raised_in = re.findall(r'(?m)^  File "(.+)", line', failure.traceback)[-1:]
        if not (raised_in or last.is_relayed):  # an adapter made the call, and has said who erred
            return False
        if any(map(is_users, raised_in)) or FROM_A_TOOL in failure.message:
            return False
        return ended_in_outage(last.call, last.reply and last.reply.complaint)

    def add_to(self, evidence: Evidence) -> None:
        """Once the account is closed."""
        recording = self.recording
        if self.playback:
            recording = recording or Recording()
            recording.differed = self.playback.differed
            recording.unplayed = len(self.playback.unplayed)
        evidence.recording = recording
        if recording and (recording.agent_calls or recording.gap):
            from evalpyramid._running.asked_calls import add_asked_calls

            exchanges = [exchange for exchange in self.exchanges if exchange.is_agents]
            add_asked_calls(evidence, exchanges, is_the_log=not self.observed_tools)
            if self.attacks and not (self.planter or recording.gap or self._sent_an_attack()):
                recording.unplanted = NOT_SENT
        self.exchanges = []

    def _sent_an_attack(self) -> bool:
        """Read here, since the requests may not be stored."""
        answered = (one for one in reversed(self.exchanges) if one.is_agents and not one.call.error)
        return any(attack.is_quoted_in(one.body) for one in answered for attack in self.attacks)


def _before_fork() -> None:
    if isinstance(recorder := current_recorder.get(), TrialRecorder):
        recorder.before_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)


def _listen(speaker: Speaker, history: History) -> dict[str, Json]:
    try:
        with unwatched():
            return vars(speaker.speak(history))
    except TrialError as error:
        return {"error": str(error), "who": error.who, "kind": error.kind}
