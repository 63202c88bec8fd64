"""What a publisher may do: submit the app's own jobs, in line.

A publisher writes every property and header, `x-death` too. The broker alone says whether a message came through an
exchange. Workers write straight to the queues, and clients send all but plain submits to `<app>.control`. So whatever
reaches a jobs queue through an exchange may be a publisher's.
"""

from inturn.machine.events import DELAYED_HEADER, SEAL_HEADER, Asked, Bad, Event, Submit
from inturn.wire import dead
from inturn.wire.control import Place, Stats, Status
from inturn.wire.envelope import KIND_HEADER, WAITER_HEADER, Delivery
from inturn.wire.parts import PART_HEADER
from inturn.wire.submission import INTERNAL
from inturn_topology.ring import PROBE_PREFIX

# They steer nothing, and a dead letter that someone publishes again has them.
_HARMLESS_HEADERS = {dead.REASON, dead.AT, dead.JOB, dead.ID, dead.TRACEBACK, dead.SECRETS}
_DELAY_HEADERS = {KIND_HEADER, DELAYED_HEADER, SEAL_HEADER, PART_HEADER}
_USE_CONTROL = 'Publish it to the exchange "<app>.control", which takes a client\'s account.'
_UPGRADE_CLIENT = "Version 0.1.0 starts and resumes campaigns this way. Upgrade that client or API, and ask again."


def refusal(event: Event, delivery: Delivery) -> str | None:
    """Why a publisher may not send this."""
    if type(event) is Submit:
        job = event.job
        if job.name.startswith(INTERNAL) or event.key.startswith(INTERNAL):
            reason = f'A job or key may not start with "{INTERNAL}", which is kept for inturn itself.'
            return f"{reason} {_UPGRADE_CLIENT}" if job.name.startswith(f"{INTERNAL}campaign.") else reason
        if job.urgent:
            return f'"<app>.jobs" takes no urgent job. {_USE_CONTROL}'
        if not delivery.properties.headers:
            return None
    if _only_tries_the_ring(event) and WAITER_HEADER not in delivery.properties.headers:
        return None
    # A delay queue returns bodies through the exchange, large ones in parts. `DelayScheduler` checks their seal.
    is_delayed = delivery.properties.headers.get(KIND_HEADER) == "delayed"
    allowed = _DELAY_HEADERS if is_delayed else _HARMLESS_HEADERS
    for name, value in delivery.properties.headers.items():
        if name.startswith("x-inturn-") and name not in allowed and (name, value) != (dead.GENERATION, 0):
            advice = _USE_CONTROL if value == "callback" else "It is for inturn's own use."
            return f'"<app>.jobs" takes no message with the header {name}. {advice}'
    if is_delayed or type(event) in (Submit, Bad):
        return None
    return f'"<app>.jobs" takes only jobs, and this is a request. {_USE_CONTROL}'


def _only_tries_the_ring(event: Event) -> bool:
    if type(event) is not Asked or not event.key.startswith(PROBE_PREFIX):
        return False
    return type(event.request) is Place or (type(event.request) in (Stats, Status) and not event.address)
