"""Features built from jobs rather than into the machine: schedules, campaigns, rollouts and webhooks."""

from collections.abc import Callable

from inturn.app.app import App
from inturn.app.definitions import JobDefinition
from inturn.broker import Session


def internal_jobs(app: App) -> dict[str, JobDefinition]:
    return {}


async def on_start(app: App, session: Session, clock: Callable[[], int]) -> None:
    pass
