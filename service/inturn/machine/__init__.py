"""A partition as a state machine, with no I/O and no clock of its own.

Its owner calls `Machine` and carries out the batches that `Machine.take` returns. The words used here:

- A **lane** is the jobs of one key, in order. A **run** is one stretch of a job on a worker, under one **fence**.
- A run ends by reporting `Suspend` or `Finish`. A job that has finished has an **outcome**.
- A **seqno** is a number from the partition's one counter. An **ident** is a key and a job id in one string.
- A **flow** is the ready keys that share a turn at a free slot. A **lot** is one message of overflowed jobs.
- A **permit** meets all the **needs** of one ask under limits. A lane's record of its ask is a **claim**.
- A **probe** is a message that the owner sends itself, to learn that all which was queued before it has come.
"""

import lazy_loader

# A runner process uses only `Launch`, and stays smaller without the rest.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
