"""What can go wrong between inturn and RabbitMQ, in inturn's own classes."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiormq.exceptions import AMQPError, ChannelAccessRefused, ChannelInvalidStateError, ChannelNotFoundEntity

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


class MessageRejected(BrokerRefused):
    """A queue did not take the message."""


class MessageTooLarge(BrokerRefused):
    """The broker closed the channel over a message past its `max_message_size`."""

    def __init__(self, text: str, limit: int) -> None:
        super().__init__(text)
        self.limit = limit


def channel_error(code: int, text: str) -> BrokerError:
    """For a channel that the broker has closed with this reply."""
    if too_large := re.search(r"message size \d+ is larger than (?:configured )?max size (\d+)", text):
        return MessageTooLarge(text, int(too_large[1]))
    return {403: BrokerRefused, 404: NotFound}.get(code, LinkLost)(text)


@asynccontextmanager
async def plain_errors() -> AsyncIterator[None]:
    """Turns what aio-pika raises into inturn's own errors."""
    try:
        yield
    except ChannelNotFoundEntity as error:
        raise NotFound(str(error)) from error
    except ChannelAccessRefused as error:
        raise BrokerRefused(str(error)) from error
    except (AMQPError, ChannelInvalidStateError, OSError, RuntimeError, StopAsyncIteration) as error:
        raise LinkLost(str(error) or type(error).__name__) from error
    except asyncio.CancelledError:
        # A lost connection cancels the calls that wait on it.
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise LinkLost("the connection was lost") from None
