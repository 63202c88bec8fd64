"""The part of `App` that holds schedules, campaigns and rollouts."""

from inturn.app.jobs import Jobs


class Recurring(Jobs):
    pass
