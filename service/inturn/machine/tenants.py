"""A partition's jobs, counted by tenant."""

from collections import Counter, defaultdict
from itertools import chain, islice
from typing import Any

from inturn.machine.state import State
from inturn.machine.views import state_of
from inturn.wire.submission import INTERNAL

# So that counting holds up a partition for about a tenth of a second at most.
COUNTED_JOBS = 50_000


def count_by_tenant(state: State) -> dict[str, Any]:
    lanes = state.lanes
    begun = ((active.job, state_of(active)) for active in lanes.active.values())
    queued = ((job, "queued") for key in lanes.keys_with_queues() for job in lanes.queue_of(key))
    counts: defaultdict[str | None, Counter[str]] = defaultdict(Counter)
    for job, job_state in islice(chain(begun, queued), COUNTED_JOBS):
        if not job.name.startswith(INTERNAL):
            counts[job.tenant][job_state] += 1
    return {
        "tenants": [{"tenant": tenant, "jobs": dict(jobs)} for tenant, jobs in counts.items()],
        "total": len(counts),
        "uncounted": max(lanes.count + lanes.overflow.count - COUNTED_JOBS, 0),
    }
