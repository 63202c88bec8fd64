"""Playing a history back to a job's code: each ending in its turn, and what to do when the next cannot be given."""

from typing import TYPE_CHECKING

from inturn.app.definitions import DEFAULT_TIMEOUT_SECONDS
from inturn.runner import mismatch
from inturn.runner.mismatch import Mismatch
from inturn.runner.records import Record
from inturn.runner.replay import Asked, Match, Replay
from inturn.runner.timers import Timer

if TYPE_CHECKING:
    from asyncio import TimerHandle

    from inturn.runner.calls import Call
    from inturn.runner.sequencer import Sequencer

# How long plain code gets to reach a recorded stop, or to get past a lock or queue that may be the job's own, which
# nothing would release. For a lock that is known to be shared with other jobs, the wait is longer.
_SHORT_WAIT_SECONDS = 30.0


class Playback:
    def __init__(self, sequencer: "Sequencer", replay: Replay) -> None:
        self.replay = replay
        self._sequencer = sequencer
        self._execution = sequencer.execution
        self._claims: dict[Record, Call | Timer] = {}
        self._put_off: dict[Call, Asked] = {}
        self._timeout: TimerHandle | None = None
        self._has_timed_out = False
        self._not_waited_for: set[str] = set()
        """The names of calls that did not come while a lock was waited for. The rest of a pool is no different."""

    def take(self, call: "Call", asked: Asked, *, at_once: bool = False) -> None:
        """Give a call its record, or a new one. It stays held if that cannot be told yet, or on a mismatch."""
        try:
            match = self.replay.match(asked)
        except Mismatch as found:
            self._execution.diverge(found)
        else:
            self._apply(call, asked, "new" if at_once and match == "later" else match)

    def take_timer(self, timer: Timer, record: Record) -> None:
        self._claims[record] = timer

    def drop(self, call: "Call") -> Asked | None:
        return self._put_off.pop(call, None)

    def advance(self) -> bool:
        """Take the next step through the history, if the job is ready for it."""
        event = self.replay.next_event()
        if event is None:
            self._catch_up()
            return True
        record = event.record
        claim = self._claims.get(record)
        if record.kind == "stop":
            if self._sequencer.tasks.are_not_yet_at(record.data.places) and not self._has_timed_out:
                return False
            self.replay.advance()
            self._sequencer.begin_stop(record.data.reason, record)
            self._match_put_off()
        elif claim and claim.is_ready_for_its_ending():
            self.replay.advance()
            del self._claims[record]
            claim.deliver()
        elif not claim and self.replay.task_is_past(record) and self._may_do_without(record):
            self._pass_over(record)
        else:
            return False
        self.stop_waiting()
        return True

    def advance_to(self, call: "Call") -> None:
        """For a job's only call, which need not wait for anything else to settle."""
        event = self.replay.next_event()
        if event is None or (event.record is call.record and call.is_ready_for_its_ending()):
            self.advance()
            if event and self.replay.is_over:
                self._catch_up()

    def cannot_advance(self) -> None:
        """Nothing is under way but plain code. Give that its time, then do without the next record or stop."""
        event, sequencer = self.replay.next_event(), self._sequencer
        assert event is not None
        record = event.record
        claim, waits = self._claims.get(record), sequencer.tasks.plain_waits()
        if not self._has_timed_out:
            # With nothing of its own to release it, the lock is one that other jobs share.
            is_shared = "lock" in waits and not (sequencer.calls or sequencer.timers.pending)
            if "other" in waits or is_shared or record.kind == "abandoned" or sequencer.timers.has_plain_sleep():
                self._start_timeout(max(DEFAULT_TIMEOUT_SECONDS, self._execution.definition.timeout or 0))
                return
            if ("lock" in waits and record.name not in self._not_waited_for) or record.kind == "stop":
                self._start_timeout(_SHORT_WAIT_SECONDS)
                return
        try:
            if self._put_off and record.kind != "timer":
                call, asked = next(iter(self._put_off.items()))
                self._apply(call, asked, self.replay.settle(asked, record))
            elif not self._may_do_without(record):
                raise self._mismatch(record)
            elif claim is None:
                if "lock" in waits:
                    self._not_waited_for.add(record.name)
                self._pass_over(record)
            else:
                self._run_again(record)
        except Mismatch as found:
            self._execution.diverge(found)
        self.stop_waiting()
        sequencer.review()

    def stop_waiting(self) -> None:
        if self._timeout:
            self._timeout.cancel()
        self._timeout, self._has_timed_out = None, False

    def _apply(self, call: "Call", asked: Asked, match: Match) -> None:
        if match == "later":
            self._put_off[call] = asked
            return
        self._put_off.pop(call, None)
        if match == "new":
            self._sequencer.admit(call, asked.label)
        elif found := self._answer_mismatch(call, match):
            self._execution.diverge(found)
        elif self.replay.was_passed_over(match):
            self.replay.revive(match)
            call.record = match
            call.go_live()
        else:
            call.record = match
            self._claims[match] = call
            call.recall()
            if self._put_off and self.replay.code_has_changed:
                self._match_put_off(match.name)

    def _answer_mismatch(self, call: "Call", record: Record) -> Mismatch | None:
        if (problem := call.why_not_as_before(record)) is None:
            return None
        found = mismatch.other_answer(mismatch.signal_for("answer", record.name), record, problem)
        if found.signal not in self._execution.run.signals:
            return found
        self.replay.expects_errors = True
        return None

    def _match_put_off(self, name: str | None = None) -> None:
        for call, asked in list(self._put_off.items()):
            if call in self._put_off and name in (None, asked.name):
                self.take(call, asked._replace(label=self._sequencer.label_for(asked.label, asked.name)))

    def _pass_over(self, record: Record) -> None:
        self.replay.pass_over(record)
        self._match_put_off(record.name)

    def _run_again(self, record: Record) -> None:
        """The job no longer gives up on this call, or no longer awaits it."""
        self.replay.make_room()
        self.replay.advance()
        claim = self._claims.pop(record)
        record.ended = None
        if record.kind in ("abandoned", "cancelled"):
            record.kind = "open"
        if not isinstance(claim, Timer):
            claim.go_live()

    def _may_do_without(self, record: Record) -> bool:
        return self.replay.may_do_without(record, mismatch.signal_for(record.id))

    def _mismatch(self, record: Record) -> Mismatch:
        if found := self.replay.cut_short_by_error(record):
            return found
        signal, sequencer = mismatch.signal_for(record.id), self._sequencer
        if record in self._claims and record.kind == "abandoned":
            return mismatch.not_given_up(signal, record)
        waiting = next((call.record.id for call in sequencer.calls if call.record), None)
        instead = self._execution.how_its_code_ended or (waiting and f'the job went on to "{waiting}"')
        return mismatch.not_made(signal, record, instead or "the job has not made that call")

    def _start_timeout(self, seconds: float) -> None:
        if self._timeout is None:
            self._timeout = self._sequencer.call_later(seconds, self._time_out)

    def _time_out(self) -> None:
        self._has_timed_out = True
        self._sequencer.review()

    def _catch_up(self) -> None:
        self.stop_waiting()
        self._match_put_off()
        self._sequencer.caught_up()
        for record, claim in self._claims.items():
            if record.ended is None and not isinstance(claim, Timer) and claim.phase in ("made", "held"):
                claim.go_live()
        self._claims.clear()
