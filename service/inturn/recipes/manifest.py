"""What one version of an app's code schedules, in a form that workers of any version can act on."""

from functools import cached_property
from hashlib import blake2b
from typing import Any, Literal

from pydantic import BaseModel

from inturn.app.app import App
from inturn.wire.recurring import CampaignKind, campaign_key
from inturn.wire.submission import INTERNAL


class Entry(BaseModel):
    kind: Literal["job", CampaignKind]
    cron: str
    timezone: str
    job: str
    key: str
    args: dict[str, Any] = {}
    expires: int | None = None


class Manifest(BaseModel):
    schedules: dict[str, Entry]
    campaigns: dict[str, CampaignKind]

    @classmethod
    def of(cls, app: App) -> "Manifest":
        schedules = {
            name: Entry(
                kind="job",
                cron=each.cron.expression,
                timezone=each.cron.timezone,
                job=app.job_named(each.job).name,
                key=each.key,
                args=each.args,
                expires=each.expires,
            )
            for name, each in app.schedules.items()
        }
        for name, each in app.campaigns.items():
            if cron := each.cron:
                key = campaign_key(name)
                schedules[name] = Entry(kind=each.kind, cron=cron.expression, timezone=cron.timezone, job=key, key=key)
        kinds = {name: app.campaigns[name].kind for name in sorted(app.campaigns)}
        return cls(schedules=dict(sorted(schedules.items())), campaigns=kinds)

    @cached_property
    def badge(self) -> str:
        """A job name that only workers with this manifest know. Workers tell each other the names they know."""
        return f"{INTERNAL}manifest.{blake2b(self.model_dump_json().encode(), digest_size=8).hexdigest()}"
