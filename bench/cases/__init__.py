"""What is measured. To add a case, write a function from a Trial to its figures and list it in its module's CASES.

inturn takes part in every case, and a peer in those that its `worker` table names.
"""

from bench.cases import (
    callbacks,
    campaigns,
    costs,
    delays,
    end_to_end,
    endurance,
    history,
    http,
    jobs,
    limits,
    peers,
    replay,
    runners,
    schedules,
    scheduling,
    startup,
    threads,
    workflows,
)

TOPICS = (
    end_to_end,
    peers,
    jobs,
    threads,
    scheduling,
    limits,
    replay,
    workflows,
    delays,
    schedules,
    campaigns,
    callbacks,
    http,
    costs,
    history,
    runners,
    startup,
    endurance,
)
CASES = tuple(case for topic in TOPICS for case in topic.CASES)
