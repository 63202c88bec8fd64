"""Signals from clients. Each is kept for its one job, from before that begins until it ends."""

from contextlib import suppress

import orjson

from inturn.machine.state import State
from inturn.machine.state.changes import ident_of
from inturn.machine.state.lanes import Active
from inturn.wire.internal import user_signal
from inturn.wire.limits import EARLY_SIGNAL_BYTES, MAX_SIGNAL_BYTES, MAX_SIGNALS, MB
from inturn.wire.received import Taken

_TOO_MANY = f"A job takes {MAX_SIGNALS:,} signals, and {MAX_SIGNAL_BYTES // MB} MB of them."
_FULL = "This partition holds all the signals that it may for jobs which have not begun. Try again later."


def has_had(state: State, key: str, job_id: str, token: str) -> bool:
    """Whether the job has been given the signal with this token, or it is kept for the job."""
    is_given = (_ident_for_tokens(key, job_id), token) in state.tokens.seen
    return is_given or state.early_signals.has(ident_of(key, job_id), token)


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
        numbers = _taken_before_its_retry(active)
        for each in early:
            while (signal := numbers.next_of(user_signal(each.name))) in active.signals:
                numbers.add(signal)
            numbers.add(signal)
            signals[signal] = each.value
            state.tokens.add(_ident_for_tokens(key, active.job.id), each.token, state.recent.minute)
    return signals


def _ident_for_tokens(key: str, job_id: str) -> str:
    """Apart from the tokens of submits, which mark an id as one that gets replaced."""
    return ident_of(key, f"{job_id}\2")


def _taken_before_its_retry(active: Active) -> Taken:
    """A retry that resumes starts with no signals, but its waits count on from those in its records."""
    records = orjson.loads(active.job.steps or "{}").values()
    # Anyone who can publish can write these records.
    with suppress(ValueError, AttributeError):
        return Taken(data for kind, _, data, *_ in records if kind == "received")
    return Taken(())
