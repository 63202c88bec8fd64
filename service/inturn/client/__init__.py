"""Submitting jobs and asking about them. A client needs the app's name, not its code."""

from inturn.client.client import Client
from inturn.client.handle import JobHandle
from inturn.client.sync import SyncClient, SyncJobHandle, SyncTicket

__all__ = ["Client", "JobHandle", "SyncClient", "SyncJobHandle", "SyncTicket"]
