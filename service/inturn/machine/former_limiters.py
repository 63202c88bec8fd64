"""Hands the permits that format 1 granted over to the limiter, which grants none for a job name until it has them."""

from inturn.machine.effects import Effects
from inturn.machine.state import State
from inturn.machine.state.lanes import NORMAL
from inturn.wire.internal import Permit, outgoing
from inturn.wire.permits import LIMITER_KEY, OWN_LIMIT, Ask, Asks, Need
from inturn.wire.submission import INTERNAL


def former_key(job: str) -> str:
    return f"{INTERNAL}limit.{job}"


def hand_over(state: State, effects: Effects, job: str, now: int) -> None:
    message, name = Asks(recalled=[job]), f"{OWN_LIMIT}{job}"
    if limiter := state.former_limiters.by_job.get(job):
        needs = (Need(name, "", limiter.concurrency or 1, 0),)
        message.held = [Ask(token, key, "", job, None, NORMAL, needs) for token, key in limiter.holders.items()]
        if limiter.rate and limiter.next_grant > now:
            interval = max(1, int(1000 / limiter.rate))
            message.slowed = [(Need(name, "", 1, interval), min(int(limiter.next_grant) - now, interval))]
        state.former_limiters.drop(job)
    effects.send(outgoing("control", LIMITER_KEY, message))


def release(state: State, effects: Effects, permit: Permit) -> None:
    if permit.job in state.former_limiters.by_job:
        state.former_limiters.release(permit.job, permit.token)
    else:
        effects.send(outgoing("control", LIMITER_KEY, Asks(released=[permit.token])))
