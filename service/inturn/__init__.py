"""Ordered, durable jobs on RabbitMQ alone."""

from inturn.app.app import App
from inturn.app.audience import Firing, Page
from inturn.app.context import Context, current
from inturn.app.errors import Cancelled, Diverged, Fail, Interrupted, RetryAfter, StepFailed
from inturn.app.job_calls import JobCall
from inturn.app.parameters import Volatile
from inturn.app.retry import Retry
from inturn.broker import BrokerError, BrokerRefused, BrokerUnavailable
from inturn.client import Client, JobHandle, SyncClient, SyncJobHandle, SyncTicket
from inturn.client.campaigns import CampaignHandle, CampaignNotFound
from inturn.client.errors import (
    AppNotFound,
    JobCancelled,
    JobExpired,
    JobFailed,
    JobNotFound,
    NoWorker,
    Refused,
    ResultForgotten,
    ResultTimeout,
    SubmitTimeout,
)
from inturn.wire.callbacks import Callback, CallbackTimeout, Ticket
from inturn.wire.errors import InturnError, InvalidRequest
from inturn.wire.recurring import CampaignStatus, ScheduleStatus
from inturn.wire.status import JobPage, JobStatus, KeyStatus, Outcome

__all__ = [
    "App",
    "AppNotFound",
    "BrokerError",
    "BrokerRefused",
    "BrokerUnavailable",
    "Callback",
    "CallbackTimeout",
    "CampaignHandle",
    "CampaignNotFound",
    "CampaignStatus",
    "Cancelled",
    "Client",
    "Context",
    "Diverged",
    "Fail",
    "Firing",
    "Interrupted",
    "InturnError",
    "InvalidRequest",
    "JobCall",
    "JobCancelled",
    "JobExpired",
    "JobFailed",
    "JobHandle",
    "JobNotFound",
    "JobPage",
    "JobStatus",
    "KeyStatus",
    "NoWorker",
    "Outcome",
    "Page",
    "Refused",
    "ResultForgotten",
    "ResultTimeout",
    "Retry",
    "RetryAfter",
    "ScheduleStatus",
    "StepFailed",
    "SubmitTimeout",
    "SyncClient",
    "SyncJobHandle",
    "SyncTicket",
    "Ticket",
    "Volatile",
    "current",
]
