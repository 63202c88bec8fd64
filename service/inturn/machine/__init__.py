"""A partition as a state machine, with no I/O and no clock of its own.

Its owner calls `Machine` and carries out the batches that `Machine.take` returns. The words used here:

- A **lane** is the jobs of one key, in order. A **run** is one stretch of a job on a worker, under one **fence**.
- A run ends by reporting `Suspend` or `Finish`. A job that has finished has an **outcome**.
- A **seqno** is a number from the partition's one counter. An **ident** is a key and a job id in one string.
- A **flow** is the ready keys that share a turn at a free slot. A **lot** is one message of overflowed jobs.
- A **permit** meets all the **needs** of one ask under limits. A lane's record of its ask is a **claim**.
- A **probe** is a message that the owner sends itself, to learn that all which was queued before it has come.
"""

from inturn.machine.effects import Batch, LotToStore
from inturn.machine.events import Event, Submit, is_about_a_key, read_event, refused
from inturn.machine.launch import Launch, Quarantine
from inturn.machine.machine import Machine
from inturn.machine.memory import Memory
from inturn.machine.policy import Policy
from inturn.machine.ready import Flow
from inturn.machine.remote import Give, Offer, Remote, Take, read_remote, write_remote
from inturn.machine.roster import Member, Roster
from inturn.machine.starter import QUARANTINE_SLOTS
from inturn.machine.state import State
from inturn.machine.state.lanes import RANKS
from inturn.machine.trust import refusal
from inturn.machine.worker_info import WorkerInfo

__all__ = [
    "QUARANTINE_SLOTS",
    "RANKS",
    "Batch",
    "Event",
    "Flow",
    "Give",
    "Launch",
    "LotToStore",
    "Machine",
    "Member",
    "Memory",
    "Offer",
    "Policy",
    "Quarantine",
    "Remote",
    "Roster",
    "State",
    "Submit",
    "Take",
    "WorkerInfo",
    "is_about_a_key",
    "read_event",
    "read_remote",
    "refusal",
    "refused",
    "write_remote",
]
