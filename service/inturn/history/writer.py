"""The program of a writer process. The database's work is done here, so that it takes no time from the engine."""

import gc
import os
import pickle
import sys

from inturn.history.database import Database
from inturn.history.pipe import LENGTH_BYTES, Answer, Order, frame
from inturn.history.store import Store
from inturn.wire.history import HistoryUnavailable


def main() -> None:
    """It ends when the worker closes the pipe, or dies."""
    orders, answers = sys.stdin.buffer, sys.stdout.buffer
    store: Store | None = None
    while length := int.from_bytes(orders.read(LENGTH_BYTES)):
        order: Order = pickle.loads(orders.read(length))
        try:
            if store is None:
                database = Database(order.url, writes=True)
                database.migrate()
                store = Store(database, order.app)
            unreadable = store.write(order.pieces, order.now) if order.pieces else 0
            answer = Answer(None, unreadable, order.prune and store.prune(order.oldest_kept, order.now))
        except HistoryUnavailable as error:
            # What comes back may be another database, or an empty one.
            answer, store = Answer(str(error)), None
        answers.write(frame(answer))
        answers.flush()


if __name__ == "__main__":
    # Jobs come first, and the queue holds what a busy machine has no time for.
    os.nice(5)
    # A batch is thousands of rows with no cycles, each of which would bring the next collection nearer.
    gc.set_threshold(100_000)
    main()
