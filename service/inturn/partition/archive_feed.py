"""Publishes a partition's records to `<app>.history`, several commits' worth in one message.

They stay in the journal until the broker confirms them. If the queue is full, only so many are kept for another
try. The rest are dropped and counted, since jobs must never wait for the archive.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from inturn.broker import PublishResult
from inturn.partition.context import PartitionContext
from inturn.partition.sizes import OnResult
from inturn.wire.envelope import Message, Properties
from inturn.wire.limits import MB
from inturn.wire.parts import PART_BYTES

_RETRY_SECONDS = 2.0
# What a message in the outbox costs besides its body.
_OVERHEAD = 150


@dataclass(slots=True)
class _Bundle:
    seqnos: list[int] = field(default_factory=list)
    bodies: list[bytes] = field(default_factory=list)
    size: int = 0
    is_held: bool = False


class ArchiveFeed:
    def __init__(
        self,
        context: PartitionContext,
        publish: Callable[[Message, OnResult], None],
        on_settled: Callable[[list[int]], None],
    ) -> None:
        self._context = context
        self._publish = publish
        self._on_settled = on_settled
        self._open = _Bundle()
        self._timer: asyncio.TimerHandle | None = None
        self._held_bytes = 0
        self._most_held = min(MB, context.memory.queued_share // 2)

    def add(self, seqno: int, body: bytes) -> None:
        if self._open.size + len(body) > PART_BYTES:
            self._flush()
        self._open.seqnos.append(seqno)
        self._open.bodies.append(body)
        self._open.size += len(body) + _OVERHEAD
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._context.history_linger, self._flush)

    def _flush(self) -> None:
        if self._timer:
            self._timer.cancel()
        bundle, self._open, self._timer = self._open, _Bundle(), None
        if bundle.seqnos:
            properties = Properties("application/jsonl", timestamp=self._context.clock() // 1000)
            self._send(bundle, Message("", self._context.names.history, b"".join(bundle.bodies), properties))

    def _send(self, bundle: _Bundle, message: Message) -> None:
        self._publish(message, partial(self._settle, bundle, message))

    def _settle(self, bundle: _Bundle, message: Message, result: PublishResult) -> None:
        # The archive has been turned off, and these are left from an earlier owner.
        is_unwanted = result is PublishResult.UNROUTABLE and not self._context.worker.keeps_history
        if result is PublishResult.CONFIRMED or is_unwanted:
            self._held_bytes -= bundle.size * bundle.is_held
        elif bundle.is_held or self._held_bytes < self._most_held:
            self._held_bytes += bundle.size * (not bundle.is_held)
            bundle.is_held = True
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, self._send, bundle, message)
            return
        else:
            self._context.history_dropped += message.body.count(b"\n")
            self._context.alert(
                "history_dropped",
                f'"{message.key}" is full or gone, so this worker has dropped {self._context.history_dropped:,} '
                "records of the archive. Jobs go on. Bring the archive's database back.",
            )
        self._on_settled(bundle.seqnos)
