"""Calls that wait for something which is sent to the job: a signal, a stream's next callback, a child's outcome.

The call that takes a signal copies it into its record. So a retry that resumes has it too, and a wait that timed out
or was given up takes nothing away from the next one.
"""

from typing import TYPE_CHECKING, Any

import orjson

from inturn.runner.calls import Call
from inturn.runner.records import Record
from inturn.wire.callbacks import Callback, JobWait, read_answer
from inturn.wire.errors import SignalTimeout
from inturn.wire.internal import Suspend, user_signal
from inturn.wire.key_values import read_value
from inturn.wire.received import Received
from inturn.wire.times import format_duration, format_instant

if TYPE_CHECKING:
    from inturn.runner.sequencer import Sequencer


class Receive(Call):
    def __init__(self, sequencer: "Sequencer", name: str, millis: int | None) -> None:
        super().__init__(sequencer, name)
        self._millis = millis

    def on_due(self) -> None:
        # At once, so that of two waits for one series the earlier gets the earlier signal.
        assert self.record is not None
        self.sequencer.stop_waiting(self)
        self._begin(self.record)

    def _signal(self) -> str:
        raise NotImplementedError

    def _reason(self) -> str:
        raise NotImplementedError

    def _read(self, value: str) -> Any:
        raise NotImplementedError

    def _timed_out(self, after: str) -> Exception:
        raise NotImplementedError

    def _has_outcome(self, record: Record) -> bool:
        return record.kind == "received" or super()._has_outcome(record)

    def _begin(self, record: Record) -> None:
        sequencer, signal = self.sequencer, self._signal()
        now, signals = sequencer.clock(), sequencer.execution.run.signals
        if record.kind != "waiting" and signal not in signals:
            record.kind, record.data = "waiting", None if self._millis is None else now + self._millis
            sequencer.history.unsaved[record] = None
        if signal in signals:
            sequencer.taken.add(signal)
            received = Received(signal, signals[signal])
        elif record.data is not None and record.data <= now:
            # The signal may come yet, and a replay must not take it then.
            sequencer.history.decisions += 1
            received = Received()
        else:
            until = "" if record.data is None else f" until {format_instant(record.data)}"
            self._wait_for(Suspend("waiting", self._reason() + until, record.data, (signal,)))
            return
        record.kind, record.at, record.data = "received", now, received.write()
        self._end()

    def _answer(self, record: Record) -> Any:
        received = Received.read(record.data)
        if received.signal is None:
            raise self._timed_out(format_duration(self._millis or 0))
        return self._read(received.value)


class SignalWait(Receive):
    separator = "#"

    def __init__(self, sequencer: "Sequencer", signal: str, millis: int | None) -> None:
        super().__init__(sequencer, "signal", millis)
        self._name = signal

    def _signal(self) -> str:
        return self.sequencer.taken.next_of(user_signal(self._name))

    def _reason(self) -> str:
        return f'waiting for the signal "{self._name}"'

    def _read(self, value: str) -> Any:
        return read_value(value)

    def _timed_out(self, after: str) -> Exception:
        return SignalTimeout(f'The signal "{self._name}" did not come within {after}.')


class StreamRead(Receive):
    """The mailbox alone says when time is up, as the stream's last signal."""

    def __init__(self, sequencer: "Sequencer", opened: Record) -> None:
        super().__init__(sequencer, "callback", None)
        self._opened = opened

    def _signal(self) -> str:
        return self.sequencer.taken.next_of(JobWait.read(self._opened.data).signal)

    def _reason(self) -> str:
        wait = JobWait.read(self._opened.data)
        return f'waiting for the next callback "{wait.key}" until {format_instant(wait.deadline)}'

    def _read(self, value: str) -> Callback:
        return read_answer(orjson.loads(value))
