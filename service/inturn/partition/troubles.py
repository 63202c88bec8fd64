"""What an operator is told about a partition's journal."""

import asyncio

import structlog

from inturn.partition.context import PartitionContext
from inturn.wire.journal import JournalUnreadable

log = structlog.get_logger()

_REPEAT_SECONDS = 60


class JournalTroubles:
    def __init__(self, context: PartitionContext, number: int) -> None:
        self.hold: str | None = None
        """Why the partition cannot work, while that lasts."""
        self._context = context
        self._number = number
        self._journal = context.names.journal(number)
        self._log_again_at = 0.0

    def held(self, reason: JournalUnreadable) -> None:
        known, now = self.hold, asyncio.get_running_loop().time()
        self.hold = (
            f'Partition {self._number} is held by its journal "{self._journal}", and its jobs wait. {reason} '
            "If a delayed-retry policy holds messages back, it goes on when they come. If the queue was purged, read "
            f"or written by someone else, run `inturn repair --app {self._context.names.app} {self._number}`. "
            "After an import of definitions, stop the workers and run `inturn resize` with --imported."
        )
        if self.hold != known or now >= self._log_again_at:
            self._log_again_at = now + _REPEAT_SECONDS
            log.error("partition_held", partition=self._number, problem=self.hold)

    def resolved(self) -> None:
        if self.hold:
            self.hold = None
            log.info("partition_released", partition=self._number)

    def deleted(self) -> None:
        self._context.alert(
            f"journal_lost:{self._number}",
            f'The queue "{self._journal}" was deleted, so partition {self._number} begins anew. Its unfinished jobs, '
            "pauses and remembered ids are lost: submit those jobs again.",
        )

    def scratch_failed(self, error: OSError) -> None:
        self._context.alert(
            "scratch_unwritable",
            f"Large values cannot be written to a temporary file ({error}), so they stay in memory, and work may "
            "wait. Set TMPDIR to a writable folder on a disk with room.",
        )
