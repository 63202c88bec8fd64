"""The jobs behind campaigns and rollouts, and the rules for when a run may begin."""

import asyncio
from typing import Any

import structlog

from inturn.app.campaigns import CampaignDefinition, Paged
from inturn.app.context import Context
from inturn.app.definitions import JobDefinition
from inturn.recipes.campaigns import batch
from inturn.recipes.campaigns.batch_dispatcher import WAIT, wait
from inturn.recipes.campaigns.coordinator import Coordinator
from inturn.recipes.campaigns.items import NO_RETRY, retry_of_item
from inturn.recipes.campaigns.source import MAX_CALLS
from inturn.runner.system import SystemJob
from inturn.wire.campaign_run import CampaignRun
from inturn.wire.cron import Cron
from inturn.wire.recurring import CampaignStatus, batch_job, campaign_key, item_job, split_campaign_key
from inturn.wire.schedule_status import cron_of
from inturn.wire.schedules import Rule
from inturn.wire.times import from_instant, to_deadline, to_instant

log = structlog.get_logger()

# The run is written again with every page, so it keeps few idempotency keys.
_TOKENS_KEPT = 20


def jobs(definition: Paged) -> dict[str, JobDefinition]:
    """Their names carry the campaign's, so a worker that lacks it leaves them for one that has it."""
    source_calls = asyncio.Semaphore(MAX_CALLS)

    async def coordinate(
        ctx: Context,
        at: str | None = None,
        args: dict[str, Any] | None = None,
        follows: str | None = None,
        resume: bool = False,
        dry_run: bool = False,
        token: str | None = None,
        instance: str | None = None,
        rule: Rule | None = None,
    ) -> CampaignStatus | None:
        job = SystemJob(ctx)
        run = CampaignRun.model_validate_json(job.memo) if job.memo else None
        if run and run.job == ctx.id:
            if run.ended is not None:
                return run.status
        elif follows is not None and follows != (run.id if run else ""):
            return None
        elif resume:
            if not run or run.state != "failed":
                return None
            _reopen(run, ctx.id)
        else:
            due = to_instant(at) if at else job.due
            if follows is None and run and _is_superseded(cron_of(*rule) if rule else definition.cron, due, run):
                log.warning("firing_skipped", campaign=definition.name, at=at, reason="the last run was still going")
                return None
            run = _begin(definition, job, due, args or {}, dry_run, run)
            # A dry run has a key of its own, so it is told its instance.
            run.instance = instance if dry_run else split_campaign_key(job.key)[1]
            run.timezone = rule.timezone if rule else None
            if token:
                run.tokens = dict([*run.tokens.items(), (token, run.id)][-_TOKENS_KEPT:])
        return await Coordinator(definition, job, run, source_calls).coordinate()

    name = campaign_key(definition.name)
    found = {name: JobDefinition(coordinate, name, retry=NO_RETRY)}
    if isinstance(definition, CampaignDefinition):
        found[batch_job(definition.name)] = batch.definition_of(definition)
        found[item_job(definition.name)] = retry_of_item(definition)
        found[WAIT] = JobDefinition(wait, WAIT)
    return found


def _begin(
    definition: Paged, job: SystemJob, at: int, args: dict[str, Any], dry_run: bool, last: CampaignRun | None
) -> CampaignRun:
    log.info("campaign_started", campaign=definition.name, run=job.id, dry_run=dry_run)
    return CampaignRun(
        id=job.id,
        job=job.id,
        at=at,
        args=args,
        started=job.clock(),
        deadline=None if definition.expires is None or dry_run else to_deadline(definition.expires, at),
        dry_run=dry_run,
        counting=dry_run or definition.count is not None or definition.kind == "rollout",
        previous=last.status if last and last.ended is not None else None,
        tokens=last.tokens if last else {},
    )


def _reopen(run: CampaignRun, job_id: str) -> None:
    run.job, run.ended, run.error, run.source_failed = job_id, None, None, False
    run.read_attempts = run.first_read_failure = 0
    run.commands += 1


def _is_superseded(cron: Cron | None, due: int, last: CampaignRun) -> bool:
    """Of the firings that came during a run only the latest follows it, and none if the run had to be stopped."""
    if last.ended is None or due > last.ended:
        return False
    if last.stop in ("cancelled", "aborted") and due >= last.at:
        return True
    return cron is not None and to_instant(cron.after(from_instant(due))) <= last.ended
