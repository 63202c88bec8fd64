"""The TTL queues in which the bodies of delayed jobs wait."""

# Their TTLs. Doubling keeps common delays to a few hops; the wider steps among the long ones keep the queue count low.
DELAY_QUEUE_SECONDS = (8, 16, 32, 64, 128, 256, 512, 2048, 8192, 32768, 131072, 524288, 2097152)

# A busy queue returns a body seconds late, so the last stretch is left to the owner's own timer.
MARGIN_MS = 8_000


def delay_seconds_for(remaining_ms: int) -> int | None:
    """The TTL of the longest queue that returns a body in good time, or None if it should stay with the owner."""
    spare = (remaining_ms - MARGIN_MS) / 1000
    return next((seconds for seconds in reversed(DELAY_QUEUE_SECONDS) if seconds <= spare), None)
