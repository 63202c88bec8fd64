"""The jobs behind campaigns and rollouts, and the rules for when a run may begin."""

from typing import Any

import orjson
import structlog

from inturn.app.campaigns import CampaignDefinition, Paged
from inturn.app.context import Context
from inturn.app.definitions import JobDefinition
from inturn.app.errors import Fail
from inturn.app.retry import Retry
from inturn.recipes.campaigns.batches import WAIT, Account, Terms, batch_job, wait
from inturn.recipes.campaigns.conductor import Conductor
from inturn.recipes.campaigns.items import item_job, retry_of_item
from inturn.recipes.campaigns.ledger import Ledger
from inturn.recipes.campaigns.pool import Pool
from inturn.runner.system import SystemJob
from inturn.wire.recurring import CampaignStatus, campaign_key
from inturn.wire.times import from_instant, to_deadline, to_instant

log = structlog.get_logger()

# A retry of the whole job would drop its records.
_ONCE = Retry(attempts=1)
# Few, as the ledger is written again with every page.
_TOKENS_KEPT = 20


def jobs(definition: Paged) -> dict[str, JobDefinition]:
    """Their names carry the campaign's, so a worker that lacks it leaves them for one that has it."""

    async def conduct(
        ctx: Context,
        at: str | None = None,
        args: dict[str, Any] | None = None,
        follows: str | None = None,
        resume: bool = False,
        dry_run: bool = False,
        token: str | None = None,
    ) -> CampaignStatus | None:
        job = SystemJob(ctx)
        ledger = Ledger.model_validate_json(job.memo) if job.memo else None
        if ledger and ledger.job == ctx.id:
            if ledger.ended is not None:
                return ledger.status
        elif follows is not None and follows != (ledger.id if ledger else ""):
            return None
        elif resume:
            if not ledger or ledger.state != "failed":
                return None
            _reopen(ledger, ctx.id)
        else:
            due = to_instant(at) if at else job.due
            if follows is None and ledger and _is_superseded(definition, due, ledger):
                log.warning("firing_skipped", campaign=definition.name, at=at, reason="the last run was still going")
                return None
            ledger = _begin(definition, job, due, args or {}, dry_run, ledger)
            if token:
                ledger.tokens = dict([*ledger.tokens.items(), (token, ledger.id)][-_TOKENS_KEPT:])
        return await Conductor(definition, job, ledger).conduct()

    name = campaign_key(definition.name)
    found = {name: JobDefinition(conduct, name, retry=_ONCE)}
    if isinstance(definition, CampaignDefinition):
        found[batch_job(definition.name)] = _batch(definition)
        found[item_job(definition.name)] = retry_of_item(definition)
        found[WAIT] = JobDefinition(wait, WAIT)
    return found


def _batch(definition: CampaignDefinition) -> JobDefinition:
    async def batch(ctx: Context, terms: Terms, items: str) -> Account:
        job = SystemJob(ctx)
        if not job.is_retry:
            return await Pool(definition, job, terms, orjson.loads(items)).run()
        # An operator has retried a batch that killed its workers. No conductor would take anything back.
        if definition.at_most_once:
            raise Fail("Some of these items may have been sent, and the campaign is at_most_once.")
        account = await Pool(definition, job, terms.model_copy(update={"deadline": None}), orjson.loads(items)).run()
        if unsent := len(account.again) + len(account.left) + len(account.suspects):
            raise Fail(f"{unsent:,} items were not sent: {account.error or 'the batch was cut short'}")
        return account

    return JobDefinition(batch, batch_job(definition.name), retry=_ONCE)


def _begin(
    definition: Paged, job: SystemJob, at: int, args: dict[str, Any], dry_run: bool, last: Ledger | None
) -> Ledger:
    log.info("campaign_started", campaign=definition.name, run=job.id, dry_run=dry_run)
    return Ledger(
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


def _reopen(ledger: Ledger, job_id: str) -> None:
    ledger.job, ledger.ended, ledger.error, ledger.source_failed = job_id, None, None, False
    ledger.read_attempts = ledger.first_read_failure = 0
    ledger.turn += 1


def _is_superseded(definition: Paged, due: int, last: Ledger) -> bool:
    """Of the firings that came during a run only the latest follows it, and none if the run had to be stopped."""
    if last.ended is None or due > last.ended:
        return False
    if last.stop in ("cancelled", "aborted") and due >= last.at:
        return True
    return definition.cron is not None and to_instant(definition.cron.after(from_instant(due))) <= last.ended
