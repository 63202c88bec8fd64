"""Submits a rollout's devices as jobs of their own keys, a wave at a time."""

from math import inf
from typing import Any

from pydantic_core import from_json, to_json

from inturn.app.campaigns import RolloutDefinition
from inturn.app.errors import Fail
from inturn.recipes.campaigns.dispatcher import Dispatcher
from inturn.recipes.messages import request, submission
from inturn.runner.system import SystemJob
from inturn.wire.campaign_run import CampaignRun, Child
from inturn.wire.envelope import checked_key
from inturn.wire.errors import InvalidRequest
from inturn.wire.times import format_instant
from inturn.wire.values.packing import pack_arguments, unpack_arguments


class WaveDispatcher(Dispatcher):
    def __init__(self, definition: RolloutDefinition, run: CampaignRun, job: SystemJob) -> None:
        super().__init__(run, job)
        self._definition = definition
        self._job_id = f"{definition.name}@{run.id}"

    def encode(self, value: Any) -> str:
        definition = self._definition
        key, own = definition.key(value), definition.args(value) if callable(definition.args) else definition.args
        try:
            args = pack_arguments(dict(own) | unpack_arguments(self.run.args), reparsed=True)
            text = to_json([checked_key(key), args]).decode()
            # Checking here makes a mistake stop the rollout once instead of fail on every device.
            definition.job.arguments.check(args)
        except InvalidRequest as error:
            raise Fail(str(error)) from None
        return text

    def collect(self, now: int) -> None:
        run = self.run
        for child, outcome in self.outcomes():
            if outcome.state == "succeeded":
                run.sent += 1
            elif outcome.state == "failed":
                run.failed += 1
                run.note_error(f"{child.key}: {outcome.error}")
            else:
                run.skipped += 1

    def dispatch(self, now: int) -> None:
        run, definition = self.run, self._definition
        if run.counting:
            return
        run.waves = run.waves or len(definition.wave_ends(run.total or 0)) + 1
        if run.submitted >= self._wave_end() and not run.children:
            run.wave += 1
        expires = None if run.deadline is None else format_instant(run.deadline)
        room = int(min(definition.concurrency - len(run.children), self._wave_end() - run.submitted))
        while items := self.backlog.take(room):
            for item in items:
                key, args = from_json(item.json)
                message = submission(key, definition.job.name, self._job_id, args, expires=expires)
                self.submit_child(run.next_serial(), Child(key=key, items=1), message)
            run.submitted += len(items)
            room -= len(items)

    def wants_items(self) -> bool:
        return self.run.queued < self._definition.concurrency

    def abort_base(self) -> int:
        return int(min(self._wave_end(), max(self.run.total or 0, self.run.read)))

    def halt_children(self) -> None:
        """Jobs that have been submitted run to their end."""

    def stop_children(self) -> None:
        # Only an operator's cancel interrupts a device. After an abort, those under way are left to finish.
        if self.run.stop == "cancelled":
            self.sends += [request(child.key, "cancel", id=self._job_id) for child in self.run.children.values()]

    def _wave_end(self) -> float:
        ends = self._definition.wave_ends(self.run.total or 0)
        return ends[self.run.wave] if self.run.wave < len(ends) else inf
