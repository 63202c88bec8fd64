"""Whether the broker keeps its bindings in Khepri. AMQP does not tell.

With Mnesia, a restart binds a hash exchange's queues again from several processes at once. That shuffles a ring of
any size.
"""

import os

from inturn.admin.findings import Finding, fault, ok
from inturn.admin.management import Management, ManagementError
from inturn.broker import AmqpLink, Link
from inturn.broker.admin import BrokerAdmin
from inturn_topology import Names, TopologyError
from inturn_topology.versions import KHEPRI_ALWAYS, KHEPRI_BY_DEFAULT, require_version, version_number

_HARM = "sends keys to the wrong queues after a restart, so their jobs can run out of order."
_REMEDY = "Run `rabbitmqctl enable_feature_flag --experimental khepri_db`, which moves it to Khepri while it runs."


async def check_store(management: Management) -> Finding:
    if await management.has_feature("khepri_db"):
        return ok("store", "Bindings are kept in Khepri.")
    return fault("store", f"The broker keeps its bindings in Mnesia, which {_HARM}", _REMEDY)


async def refuse_mnesia(link: Link, names: Names) -> None:
    """Before an app is created. Khepri cannot be turned off again, so once is enough."""
    if not isinstance(link, AmqpLink):
        return
    admin = BrokerAdmin(link)
    require_version(admin.version)
    if version_number(admin.version) >= KHEPRI_ALWAYS or await link.is_declared(names):
        return
    try:
        if not (url := os.environ.get("INTURN_MANAGEMENT_URL")):
            raise ManagementError("INTURN_MANAGEMENT_URL is not set.")
        async with Management(url, admin.vhost) as management:
            finding = await check_store(management)
    except ManagementError as error:
        if version_number(admin.version) >= KHEPRI_BY_DEFAULT:
            return
        raise TopologyError(
            f"By default RabbitMQ {admin.version} keeps its bindings in Mnesia, which {_HARM} {_REMEDY} Then start "
            f"the app's first worker with INTURN_MANAGEMENT_URL=http://user:password@host:15672, to check. {error}"
        ) from None
    if finding.level == "fault":
        raise TopologyError(f"{finding.message} {finding.remedy}")
