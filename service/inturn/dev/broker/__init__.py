"""A real RabbitMQ with no set-up, for the demo, for development and for tests."""

from inturn.dev.broker.embedded import EmbeddedBroker
from inturn.dev.broker.errors import EmbeddedBrokerError
from inturn.dev.broker.settings import Identity, shared_config_dir

__all__ = ["EmbeddedBroker", "EmbeddedBrokerError", "Identity", "shared_config_dir"]
