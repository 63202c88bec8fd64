"""The attempts of jobs that keep failing, which are stuck while they try again as much as while they back off."""

from itertools import islice
from typing import NamedTuple

from inturn.machine.state.lanes import Active

# Unless it has backed off, a running job is judged by its latest records, so that a long history costs nothing.
_LATEST_RECORDS = 20


class Attempt(NamedTuple):
    step: str | None
    number: int
    error: str | None
    """Of the attempt before."""


def repeated_attempt(active: Active) -> Attempt | None:
    """The attempt that is under way or next, if an earlier one has failed."""
    wait = active.wait
    has_backed_off = wait is not None and wait.state == "retrying"
    if wait and has_backed_off and wait.attempt and not active.fence:
        return Attempt(wait.step, wait.attempt, wait.error)
    for name, (kind, _, data, *order) in islice(
        reversed(active.records.items()), None if has_backed_off else _LATEST_RECORDS
    ):
        is_retrying = kind == "retrying" and isinstance(data, dict) and isinstance(data.get("attempts"), int)
        # The fourth item of a call's order says that a deploy has removed the call.
        if is_retrying and not (order and isinstance(order[0], list | tuple) and any(order[0][3:4])):
            step = name.rpartition("/")[2].partition("#")[0] if "#" in name else None
            return Attempt(step, data["attempts"] + 1, str(data.get("error") or "") or None)
    return None
