"""The ladder of TTL queues in which the bodies of delayed jobs wait."""

# Seconds. Doubling keeps common delays to a few hops; the wider steps above keep the queue count low.
RUNGS = (8, 16, 32, 64, 128, 256, 512, 2048, 8192, 32768, 131072, 524288, 2097152)

# A loaded rung returns a body seconds late, so the last stretch is left to the owner's own timer.
MARGIN_MS = 8_000


def rung_for(remaining_ms: int) -> int | None:
    """The longest rung that brings a body back in good time, or None if it should stay with the owner."""
    spare = (remaining_ms - MARGIN_MS) / 1000
    return next((seconds for seconds in reversed(RUNGS) if seconds <= spare), None)
