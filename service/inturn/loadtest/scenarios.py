"""The four kinds of load. Each sends its work, counts its progress, and checks what was recorded."""

import asyncio
import itertools
import random
import time
from abc import ABC, abstractmethod
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from inturn import CallbackTimeout, Client
from inturn.loadtest.app_spec import CAMPAIGN, AppSpec, write_audience
from inturn.loadtest.checker import CheckResult, Record, Tally, check_steps, first_runs
from inturn.loadtest.options import Options
from inturn.loadtest.pacing import pace
from inturn.loadtest.recorder import FLEET_STEPS

_MOST_UNCONFIRMED_BYTES = 100_000_000


class Latency(NamedTuple):
    due: float
    millis: float


class Scenario(ABC):
    unit: str
    latency_name = ""

    def __init__(self, options: Options, folder: Path) -> None:
        self.options, self.folder = options, folder
        self.sent = 0
        self.start = 0.0
        """When the first piece of work is to be sent."""

    def app_spec(self, name: str) -> AppSpec:
        return AppSpec(name=name, partitions=self.options.partitions, step_seconds=self.options.step_time)

    def record_for_a_worker(self) -> Path:
        return self.folder / "unused"

    @abstractmethod
    async def send(self, client: Client) -> None: ...

    @abstractmethod
    def finished(self) -> float:
        """For showing progress. Only `check` tells repeats apart."""

    @abstractmethod
    def check(self) -> tuple[CheckResult, list[Latency]]: ...

    def _time_of(self, number: int) -> float:
        return self.start + number / (self.options.rate or 1)

    async def _pace(self, send: Any) -> None:
        options = self.options
        most_open = _MOST_UNCONFIRMED_BYTES // (options.payload + 1000)
        await pace(options.size, options.rate or 1, self.start, send, most_open)


class FleetScenario(Scenario):
    unit = "jobs"
    latency_name = "Submit to start"
    job, steps_per_job = "upgrade", FLEET_STEPS

    def __init__(self, options: Options, folder: Path) -> None:
        super().__init__(options, folder)
        self._records: list[Record] = []
        places: Counter[int] = Counter()
        self._jobs = []
        for key in draw_keys(options.keys, options.skew, options.size):
            self._jobs.append((key, places[key]))
            places[key] += 1

    def record_for_a_worker(self) -> Path:
        self._records.append(Record(self.folder / f"record-{len(self._records)}", len(self._jobs) * self.steps_per_job))
        return self._records[-1].path

    async def send(self, client: Client) -> None:
        payload = "x" * self.options.payload

        async def submit(batch: range) -> None:
            await client.submit_many(self._request(number, payload) for number in batch)
            self.sent += len(batch)

        await self._pace(submit)

    def _request(self, number: int, payload: str) -> dict[str, Any]:
        key, place = self._jobs[number]
        return {"job": self.job, "key": str(key), "args": {"place": place, "payload": payload}}

    def finished(self) -> float:
        return sum(record.count() for record in self._records) / self.steps_per_job

    def check(self) -> tuple[CheckResult, list[Latency]]:
        steps = [step for record in self._records for step in record.steps()]
        due = {job: self._time_of(number) + self.options.delay for number, job in enumerate(self._jobs)}
        starts = [(due[step[:2]], step.began) for step in first_runs(steps) if step.step == 0 and step[:2] in due]
        return check_steps(steps, due, self.steps_per_job), [Latency(at, (began - at) * 1000) for at, began in starts]


class DelaysScenario(FleetScenario):
    latency_name = "Lateness"
    job, steps_per_job = "visit", 1

    def _request(self, number: int, payload: str) -> dict[str, Any]:
        due = datetime.fromtimestamp(self._time_of(number) + self.options.delay, UTC)
        return super()._request(number, payload) | {"at": due}


class CampaignScenario(Scenario):
    unit = "items"

    def __init__(self, options: Options, folder: Path) -> None:
        super().__init__(options, folder)
        self._audience = write_audience(folder / "audience.sqlite", options.size, options.payload)
        self._tally = Tally(folder / "tally", options.size)

    def app_spec(self, name: str) -> AppSpec:
        ours = {"audience": self._audience, "campaign_rate": self.options.rate}
        return super().app_spec(name).model_copy(update=ours)

    def record_for_a_worker(self) -> Path:
        return self._tally.path

    async def send(self, client: Client) -> None:
        await client.campaign(CAMPAIGN).run()
        self.sent = self.options.size

    def finished(self) -> float:
        return self._tally.count()

    def check(self) -> tuple[CheckResult, list[Latency]]:
        return self._tally.check(), []


class CallbacksScenario(Scenario):
    unit = "waits"
    latency_name = "Callback to waiter"

    def __init__(self, options: Options, folder: Path) -> None:
        super().__init__(options, folder)
        self._answered: list[Latency] = []
        self._strays = 0

    async def send(self, client: Client) -> None:
        await self._pace(lambda batch: asyncio.gather(*(self._round_trip(client, number) for number in batch)))

    async def _round_trip(self, client: Client, number: int) -> None:
        options = self.options
        due, body = self._time_of(number) + options.step_time, str(number).encode().ljust(options.payload)
        async with client.expect("vendor", serial=number, timeout=options.step_time + options.patience) as ticket:
            self.sent += 1
            await asyncio.sleep(due - time.time())
            await client.deliver("vendor", number, body)
            with suppress(CallbackTimeout):
                if (await ticket).body == body:
                    self._answered.append(Latency(due, (time.time() - due) * 1000))
                else:
                    self._strays += 1

    def finished(self) -> float:
        return len(self._answered)

    def check(self) -> tuple[CheckResult, list[Latency]]:
        return CheckResult(self.options.size, len(self._answered), strays=self._strays), self._answered


def draw_keys(keys: int, skew: float, count: int) -> list[int]:
    """By Zipf's law: key k is drawn in proportion to 1 / k ** skew. The same options draw the same keys."""
    weights = list(itertools.accumulate(rank**-skew for rank in range(1, keys + 1)))
    return random.Random(0).choices(range(keys), cum_weights=weights, k=count)


SCENARIOS: dict[str, type[Scenario]] = {
    "fleet": FleetScenario,
    "delays": DelaysScenario,
    "campaign": CampaignScenario,
    "callbacks": CallbacksScenario,
}
