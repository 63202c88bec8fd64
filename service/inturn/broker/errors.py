from inturn.wire.errors import InturnError


class BrokerError(InturnError):
    """Something between inturn and RabbitMQ went wrong."""


class BrokerUnavailable(BrokerError, ConnectionError):
    """The broker cannot be reached, or is not taking messages. Waiting may help."""


class LinkLost(BrokerUnavailable):
    """The connection or channel has gone."""


class BrokerRefused(BrokerError):
    """The broker said no: to the login, the certificate or the operation. Waiting will not help."""


class NotFound(BrokerRefused):
    """A queue or exchange is not there."""
