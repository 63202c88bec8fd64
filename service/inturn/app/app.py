from inturn.app.hooks import Hooks
from inturn.app.recurring import Recurring


class App(Recurring, Hooks):
    """A named set of jobs, schedules, campaigns and hooks, which workers run and the API serves.

    Args:
        name: Starts the name of each of the app's queues and exchanges.
        partitions: How many queues its keys are spread over, and so the most workers it can keep busy.
        lifespan: An async context manager function, given the app. It is entered before a worker runs any
            job and left after the last; what it yields is `ctx.resources`.
    """
