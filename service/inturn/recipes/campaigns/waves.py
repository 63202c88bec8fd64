"""Deals a rollout's devices out as jobs of their own keys, a wave at a time."""

from math import inf
from typing import Any

from pydantic_core import from_json, to_json

from inturn.app.campaigns import RolloutDefinition
from inturn.app.errors import Fail
from inturn.recipes.campaigns.dealer import Dealer
from inturn.recipes.campaigns.ledger import Child, Ledger
from inturn.recipes.messages import request, submission
from inturn.runner.system import SystemJob
from inturn.wire.envelope import checked_key
from inturn.wire.errors import InvalidRequest
from inturn.wire.times import format_instant
from inturn.wire.values.packing import pack_arguments, unpack_arguments


class Waves(Dealer):
    def __init__(self, definition: RolloutDefinition, ledger: Ledger, job: SystemJob) -> None:
        super().__init__(ledger, job)
        self._definition = definition
        self._job_id = f"{definition.name}@{ledger.id}"

    def encode(self, value: Any) -> str:
        definition = self._definition
        key, own = definition.key(value), definition.args(value) if callable(definition.args) else definition.args
        try:
            args = pack_arguments(dict(own) | unpack_arguments(self.ledger.args), reparsed=True)
            text = to_json([checked_key(key), args]).decode()
            # Now, so that a mistake stops the rollout once instead of failing on every device.
            definition.job.arguments.check(args)
        except InvalidRequest as error:
            raise Fail(str(error)) from None
        return text

    def collect(self, now: int) -> None:
        ledger = self.ledger
        for child, outcome in self.outcomes():
            if outcome["state"] == "succeeded":
                ledger.sent += 1
            elif outcome["state"] == "failed":
                ledger.failed += 1
                ledger.note_error(f"{child.key}: {outcome['error']}")
            else:
                ledger.skipped += 1

    def deal(self, now: int) -> None:
        ledger, definition = self.ledger, self._definition
        if ledger.counting:
            return
        ledger.waves = ledger.waves or len(definition.wave_ends(ledger.total or 0)) + 1
        if ledger.submitted >= self._wave_end() and not ledger.children:
            ledger.wave += 1
        expires = None if ledger.deadline is None else format_instant(ledger.deadline)
        room = int(min(definition.concurrency - len(ledger.children), self._wave_end() - ledger.submitted))
        while items := self.backlog.take(room):
            for item in items:
                key, args = from_json(item[3])
                message = submission(key, definition.job.name, self._job_id, args, expires=expires)
                self.adopt(ledger.next_serial(), Child(key=key, items=1), message)
            ledger.submitted += len(items)
            room -= len(items)

    def wants_items(self) -> bool:
        return self.ledger.queued < self._definition.concurrency

    def judged_on(self) -> int:
        return int(min(self._wave_end(), max(self.ledger.total or 0, self.ledger.read)))

    def hold_back(self) -> None:
        """A job that has been submitted is its key's to run."""

    def give_up(self) -> None:
        # Only an operator's cancel interrupts a device. After an abort, those under way are left to finish.
        if self.ledger.stop == "cancelled":
            self.sends += [request(child.key, "cancel", id=self._job_id) for child in self.ledger.children.values()]

    def _wave_end(self) -> float:
        ends = self._definition.wave_ends(self.ledger.total or 0)
        return ends[self.ledger.wave] if self.ledger.wave < len(ends) else inf
