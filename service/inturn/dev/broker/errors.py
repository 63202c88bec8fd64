from inturn.broker import BrokerError


class EmbeddedBrokerError(BrokerError):
    """The embedded broker could not be installed, started or controlled."""
