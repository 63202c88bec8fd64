class EmbeddedBrokerError(RuntimeError):
    """The embedded broker could not be installed, started or controlled."""
