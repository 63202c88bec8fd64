"""What is left in the broker and in the partitions once all is done."""

import orjson

from inturn.machine import State
from inturn.partition.history import History
from inturn.recipes.calendar import ALARM
from inturn.wire.journal import JournalError, read_changes, read_entry, write_changes


def replayed(messages):
    history, state = History(), State()
    for tag, message in enumerate(messages):
        header, payload = read_entry(message.body)
        if header.kind in ("commit", "snapshot"):
            history.add(header, payload, tag)
    for entry in history.chain():
        for changes in read_changes(entry.take_parts()):
            state.apply(changes)
    return state


def as_json(state):
    return orjson.loads(write_changes(list(state.snapshot())))


def _is_set_alarm(active, sim):
    return active.job.name == ALARM and not active.fence and active.wait.until > sim.world.clock()


def leaks(sim):
    names, queues = sim.app.names, sim.network.queues
    owners = {}
    for member in sim.living:
        worker = member.worker
        if worker.tracker.runs or worker.slots.free != sim.settings.concurrency:
            yield f"worker {member.number} has {worker.slots.free} free slots and runs {list(worker.tracker.runs)}"
        partitions = worker.ownership.partitions if worker.ownership else {}
        owners |= {number: partition for number, partition in partitions.items() if partition.is_serving}
    for number in range(sim.app.partitions):
        if number not in owners:
            yield f"partition {number} has no owner"
            continue
        state = owners[number].machine._state
        # A schedule's alarms are always there, asleep.
        alarms = {key: each.job for key, each in state.lanes.active.items() if _is_set_alarm(each, sim)}
        left = {
            "jobs": sorted(state.lanes.active.keys() - alarms.keys()) or state.lanes.count - len(alarms),
            "bytes of jobs": state.lanes.bytes - sum(len(job.body) for job in alarms.values()),
            "stubs": state.delays.stubs or state.delays.held_bytes,
            "overflow": state.overflow.lots or queues[names.overflow_queue(number)].messages,
            "outbox": state.outbox.messages or state.outbox.bytes,
            "watchers": state.waiters.watchers,
            "inquiries": state.waiters.inquiries or state.waiters.cancels,
            "claims": state.claims.by_key,
            "permits": state.limiter.held or state.limiter.waiting,
            "waiters": state.mailboxes.waiting or state.mailboxes.streams,
            "signals": state.early_signals.by_ident,
            "unread": queues[names.jobs_queue(number)].messages + queues[names.control_queue(number)].messages,
        }
        found = [f"partition {number} still has {what}: {rest}" for what, rest in left.items() if rest]
        yield from found
        if not found and (objection := _difference(queues[names.journal(number)].messages, state)):
            yield f"the journal of partition {number} {objection}"


def _difference(messages, state):
    try:
        return as_json(replayed(messages)) != as_json(state) and "differs from its owner's state"
    except (JournalError, LookupError) as error:
        return f"cannot be replayed: {error!r}"
