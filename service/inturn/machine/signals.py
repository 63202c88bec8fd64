"""Signals from clients. Each is kept for its one job, from before that begins until it ends."""

from inturn.machine.state import State
from inturn.machine.state.changes import ident_of
from inturn.machine.state.lanes import Active
from inturn.wire.internal import numbered, user_signal
from inturn.wire.limits import EARLY_SIGNAL_BYTES, MAX_SIGNAL_BYTES, MAX_SIGNALS, MB

_TOO_MANY = f"A job takes {MAX_SIGNALS:,} signals, and {MAX_SIGNAL_BYTES // MB} MB of them."
_FULL = "This partition holds all the signals that it may for jobs which have not begun. Try again later."


def why_no_room(state: State, key: str, job_id: str) -> str | None:
    early = state.early_signals.by_ident.get(ident_of(key, job_id), ())
    count, size = len(early), sum(len(each.value) for each in early)
    if active := state.lanes.begun(key, job_id):
        count += sum(name.startswith(user_signal("")) for name in active.signals)
        size += active.signal_bytes
    elif state.early_signals.bytes >= EARLY_SIGNAL_BYTES:
        return _FULL
    return _TOO_MANY if count >= MAX_SIGNALS or size >= MAX_SIGNAL_BYTES else None


def take_early(state: State, key: str, active: Active) -> dict[str, str]:
    """The signals that were kept for a job which has begun, each under the next number of its name."""
    ident, signals = ident_of(key, active.job.id), {}
    if early := state.early_signals.by_ident.get(ident):
        state.early_signals.drop(ident)
        numbers: dict[str, int] = {}
        for name, value in early:
            number = numbers.get(name, 0) + 1
            while numbered(user_signal(name), number) in active.signals:
                number += 1
            numbers[name], signals[numbered(user_signal(name), number)] = number, value
    return signals
