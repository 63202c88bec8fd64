"""`ctx.state`. A write is committed together with its record, and a read is recorded, so a replay sees the same."""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from inturn.app.errors import Fail
from inturn.runner.calls import Call
from inturn.runner.failures import exception_for, failure_of
from inturn.runner.records import Record
from inturn.wire.key_values import KeyValue, read_value, size_of, write_value
from inturn.wire.limits import KEY_STATE_BYTES, MAX_KEY_STATE, MAX_STEP_BYTES, MB
from inturn.wire.times import Duration, Moment, to_deadline

if TYPE_CHECKING:
    from inturn.runner.execution import Execution
    from inturn.runner.sequencer import Sequencer


def get(execution: "Execution", name: str, default: Any) -> Coroutine[Any, Any, Any]:
    return execution.built_in(Read(execution.sequencer_for("state.get"), name, default), None, name=name)


def set(execution: "Execution", name: str, value: Any, expires: Duration | Moment | None) -> Coroutine[Any, Any, None]:
    sequencer = execution.sequencer_for("state.set", is_step=True)
    new = KeyValue(write_value(value), None if expires is None else to_deadline(expires, sequencer.clock()))
    return execution.built_in(Write(sequencer, "state.set", name, new), None, name=name, value=value)


def delete(execution: "Execution", name: str) -> Coroutine[Any, Any, None]:
    sequencer = execution.sequencer_for("state.delete", is_step=True)
    return execution.built_in(Write(sequencer, "state.delete", name, None), None, name=name)


class _StateCall(Call):
    def _has_outcome(self, record: Record) -> bool:
        return True

    def _refuse(self, record: Record, why: str) -> None:
        record.kind, record.data = "failed", failure_of(Fail(why), 1)
        self._end(save=True)

    def _answer(self, record: Record) -> Any:
        if record.kind == "failed":
            raise exception_for(self.name, record.data)
        return None


class Read(_StateCall):
    def __init__(self, sequencer: "Sequencer", value_name: str, default: Any) -> None:
        super().__init__(sequencer, "state.get")
        self._value_name, self._default = value_name, default

    def _begin(self, record: Record) -> None:
        sequencer, history = self.sequencer, self.sequencer.history
        value = sequencer.execution.run.values.get(self._value_name)
        text = value.text if value and value.is_current(sequencer.clock()) else ""
        if history.result_bytes + len(text) > MAX_STEP_BYTES:
            self._refuse(record, f"What a job reads and its steps' results may take {MAX_STEP_BYTES >> 20} MB in all.")
            return
        history.result_bytes += len(text)
        # Only this job can change its key's state, but a value may have expired by the time of a replay.
        history.decisions += value is not None and value.expires is not None
        record.kind, record.data = "read", text
        self._end()

    def _answer(self, record: Record) -> Any:
        if record.kind != "read":
            return super()._answer(record)
        return read_value(record.data) if record.data else self._default


class Write(_StateCall):
    separator = "#"

    def __init__(self, sequencer: "Sequencer", name: str, value_name: str, value: KeyValue | None) -> None:
        super().__init__(sequencer, name)
        self._value_name, self._value = value_name, value

    def _begin(self, record: Record) -> None:
        history, run = self.sequencer.history, self.sequencer.execution.run
        if self._value and (why := self._why_no_room(self._value)):
            self._refuse(record, why)
            return
        record.kind, record.data = "done", "null"
        # The job goes on at once, and its next step waits for the commit.
        history.decisions += 1
        self._end()
        history.note(run)
        run.write_value(self._value_name, self._value)

    def _why_no_room(self, value: KeyValue) -> str | None:
        run, name, now = self.sequencer.execution.run, self._value_name, self.sequencer.clock()
        sizes = {other: size_of(other, each) for other, each in run.values.items() if each.is_current(now)}
        growth = size_of(name, value) - sizes.get(name, 0)
        if (total := sum(sizes.values()) + growth) > MAX_KEY_STATE:
            return f'With "{name}" the key\'s state would take {total:,} bytes; the limit is {MAX_KEY_STATE:,}.'
        if growth > 0 and run.values_are_full:
            return (
                f"The keys of this partition hold {KEY_STATE_BYTES // MB} MB of state, which is all they may. "
                "Delete values, let them expire, or use more partitions."
            )
        return None
