"""A worker: its share of the partitions, its runs, and its start and shutdown."""

from inturn.worker.settings import Settings
from inturn.worker.worker import Worker

__all__ = ["Settings", "Worker"]
