"""Refusing an operator's request once what they saw no longer holds."""

from hashlib import blake2b

from inturn.machine.state import State
from inturn.machine.state.keys import Keys
from inturn.machine.state.lanes import Active
from inturn.wire import control
from inturn.wire.internal import user_signal


def name_of_pause(keys: Keys, key: str) -> str | None:
    """It differs for each ending of a job that pauses the key. Pauses by hand are all alike."""
    if key not in keys.paused:
        return None
    cause = ascii((keys.paused[key], keys.forced.get(key), keys.causes.get(key)))
    return blake2b(cause.encode(), digest_size=6).hexdigest()


def awaited_signals(active: Active) -> dict[str, int]:
    """The names that a job waits for, each with the number that the next signal of that name would have."""
    prefix, awaited = user_signal(""), active.wait.signals if active.wait and not active.fence else ()
    waits = (each.removeprefix(prefix).rpartition(".") for each in awaited if each.startswith(prefix))
    return {name: int(number) for name, _, number in waits}


def why_not_resume(state: State, key: str, request: control.Pause) -> str | None:
    keys = state.keys
    if request.pause in (None, name_of_pause(keys, key)):
        return None
    if key not in keys.paused:
        return f'Key "{key}" is no longer paused: it has been resumed, or its failed job retried.'
    if job_id := keys.cause_of(key):
        cause = f'job "{job_id}" {"was cancelled by force" if key in keys.forced else "failed"}'
    else:
        cause = "somebody paused it"
    return f'Key "{key}" stays paused, because {cause} since you looked. Look at it again.'


def why_not_cancel(state: State, key: str, request: control.Cancel) -> str | None:
    active = state.lanes.begun(key, request.id or "")
    if active and request.only_if == "not_begun":
        change = "has begun"
    elif not active and (request.only_if == "diverged" or request.started is not None):
        change = "has ended since you looked"
    elif active and request.started not in (None, active.started):
        change = "has begun anew since you looked"
    elif active and request.only_if == "diverged" and not active.diverged:
        change = "is no longer diverged"
    else:
        return None
    return f'Job "{request.id}" of key "{key}" {change}, so it was not cancelled. Look at it again.'


def why_not_signal(state: State, key: str, request: control.Signal) -> str | None:
    if request.number is None:
        return None
    active = state.lanes.begun(key, request.id or "")
    is_awaited = active and awaited_signals(active).get(request.name) == request.number
    # A job that has had its signal still counts as waiting until it gets a slot.
    if active and is_awaited and f"{user_signal(request.name)}.{request.number}" not in active.signals:
        return None
    return (
        f'Job "{request.id}" of key "{key}" is not at that wait for "{request.name}" now, so nothing was sent. '
        "Somebody may have answered it, or it has timed out."
    )
