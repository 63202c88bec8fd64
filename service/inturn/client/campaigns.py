"""The part of `Client` that steers campaigns and looks at schedules."""

from inturn.client.base import ClientBase


class Campaigns(ClientBase):
    pass
