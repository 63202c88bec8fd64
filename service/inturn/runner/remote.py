"""A runner's way to a partition that is owned elsewhere."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from inturn.broker import Publisher
from inturn.wire.envelope import JSON, Message, Properties
from inturn.wire.errors import InturnError
from inturn.wire.internal import INTERNAL_HEADERS, Internal, write_internal
from inturn_topology import KEY_HEADER, Names

_RETRY_SECONDS = 1.0


class RemoteReporter:
    """The broker's confirm is proof enough: the message is then ahead of any probe that could end the run."""

    def __init__(self, publisher: Publisher, names: Names) -> None:
        self._publisher = publisher
        self._names = names
        self._closed = False

    def send(self, partition: int, key: str, message: Internal, on_durable: Callable[[], None]) -> None:
        properties = Properties(JSON, headers=INTERNAL_HEADERS | {KEY_HEADER: key})
        self._publish(
            Message("", self._names.control_queue(partition), write_internal(message), properties), on_durable
        )

    def close(self) -> None:
        self._closed = True
        self._publisher.close()

    def _publish(self, message: Message, on_durable: Callable[[], None]) -> None:
        def settled(error: InturnError | None) -> None:
            if error is None:
                on_durable()
            else:
                asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._publish, message, on_durable)

        if not self._closed:
            self._publisher.send(message, settled)


@dataclass(frozen=True, slots=True)
class RemoteTarget:
    """Where a run reports whose partition has left this process."""

    reporter: RemoteReporter
    number: int
    is_here = False

    def tell(self, key: str, message: Internal, on_durable: Callable[[], None]) -> None:
        self.reporter.send(self.number, key, message, on_durable)
