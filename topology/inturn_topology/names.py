"""The names of an app's exchanges and queues."""

import re

DEFAULT_PARTITIONS = 16
MAX_PARTITIONS = 256

# Carries the key when a message is sent straight to a queue, whose name is then the routing key.
KEY_HEADER = "x-inturn-key"

# No dots, so that "<app>." is a prefix of this app's names and of no other's.
_APP_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_QUEUE = re.compile(
    _APP_NAME.pattern
    + r"\.((jobs|control|journal|overflow)\.\d{2,3}|delay\.\d+s|dead|history|resize|"
    + r"(subscription|lock)\..+|workers\..+\.\w{6})",
    re.DOTALL,
)


def is_reserved(queue: str) -> bool:
    """Whether an app of any name would have a queue so named. A worker may write to other apps' queues too."""
    return _QUEUE.fullmatch(queue) is not None


class Names:
    def __init__(self, app: str) -> None:
        if not _APP_NAME.fullmatch(app):
            rule = 'must be 1 to 64 letters, digits, "-" or "_".'
            # It is not repeated, as it may hold a password.
            if "://" in app or "@" in app:
                raise ValueError(f"The app name looks like a URL. Are the two swapped? A name {rule}")
            raise ValueError(f'App name "{app}" {rule}')
        self.app = app
        self.jobs = f"{app}.jobs"
        self.control = f"{app}.control"
        self.partitions = f"{app}.partitions"
        self.outcomes = f"{app}.outcomes"
        self.workers = f"{app}.workers"
        self.layout = f"{app}.layout"
        self.epochs = f"{app}.epochs"
        self.dead = f"{app}.dead"
        # Only workers that have an archive declare this queue.
        self.history = f"{app}.history"
        # This queue exists only from the start of a resize to its end.
        self.resize = f"{app}.resize"

    def jobs_queue(self, partition: int) -> str:
        return f"{self.jobs}.{partition:02}"

    def control_queue(self, partition: int) -> str:
        return f"{self.control}.{partition:02}"

    def journal(self, partition: int) -> str:
        return f"{self.app}.journal.{partition:02}"

    def overflow_queue(self, partition: int) -> str:
        return f"{self.app}.overflow.{partition:02}"

    def queues_of(self, partition: int) -> tuple[str, str, str, str]:
        jobs, control = self.jobs_queue(partition), self.control_queue(partition)
        return jobs, control, self.journal(partition), self.overflow_queue(partition)

    def subscription(self, name: str) -> str:
        """The queue that is bound to somebody else's exchange."""
        return f"{self.app}.subscription.{name}"

    def lock(self, purpose: str) -> str:
        """An exclusive queue, held by whoever reads the dead letters or resizes."""
        return f"{self.app}.lock.{purpose}"

    def delay_queue(self, seconds: int) -> str:
        """A delay queue, and the exchange in front of it."""
        return f"{self.app}.delay.{seconds}s"
