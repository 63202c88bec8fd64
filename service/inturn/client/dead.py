"""The part of `Client` that looks at dead letters and retries failed jobs."""

from inturn.client.base import ClientBase


class DeadLetters(ClientBase):
    pass
