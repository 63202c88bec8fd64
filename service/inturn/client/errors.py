"""What a client raises, besides the broker's errors and InvalidRequest."""

from inturn.broker import BrokerUnavailable
from inturn.broker.errors import MessageRejected
from inturn.wire.errors import InturnError
from inturn.wire.near_keys import did_you_mean_key


class AppNotFound(InturnError, LookupError):
    """No worker of this app has ever run on this broker, so there is nowhere to put a job."""

    def __init__(self, app: str) -> None:
        super().__init__(
            f'App "{app}" does not exist on this broker, and nothing was sent. Check its name, or start a '
            "worker once (`inturn worker module:app`), which declares it."
        )


class SubmitTimeout(BrokerUnavailable, TimeoutError):
    """The broker did not confirm in time. The message may still arrive, so send it again with the same id."""

    def __init__(self, message: str, unconfirmed: list[tuple[str, str]]) -> None:
        super().__init__(message)
        self.unconfirmed = unconfirmed
        """The key and id of each job that may or may not have arrived."""


class SubmitRejected(SubmitTimeout, MessageRejected):
    """A queue turned a job away, as a full one does. The jobs that are not in `unconfirmed` were accepted."""


class NoWorker(InturnError, TimeoutError):
    """The broker has the request, but no worker answered. It takes effect when one runs."""


class JobNotFound(InturnError, LookupError):
    """The key has no job with this id, or has forgotten it."""


class UnknownKey(InturnError, LookupError):
    """The key has had no job lately, and one that looks just like it has."""

    def __init__(self, key: str, near: list[str]) -> None:
        super().__init__(
            f'Key "{key}" is unknown, so it is not paused.{did_you_mean_key(near)} To pause it ahead of its first job, '
            "say that it is new: new=True, ?new=true or --new."
        )
        self.near = near


class Refused(InturnError):
    """What was asked could not be done. The kind is "busy" if trying again later may help."""

    def __init__(self, message: str, kind: str = "conflict") -> None:
        super().__init__(message)
        self.kind = kind
