"""The part of `App` that holds hooks, which vendors call, and webhooks, which get outcomes."""

from inturn.app.jobs import Jobs


class Hooks(Jobs):
    pass
