"""What to run, and how hard."""

import math
from dataclasses import dataclass
from typing import Any, Literal

from inturn.wire.errors import InvalidRequest
from inturn.wire.limits import MAX_BODY
from inturn_topology import DEFAULT_PARTITIONS, MAX_PARTITIONS

ScenarioName = Literal["fleet", "delays", "campaign", "callbacks"]

# The checker keeps a few hundred bytes for each job, and one for a campaign's item.
MAX_JOBS = 2_000_000
MAX_ITEMS = 100_000_000
MAX_PAYLOAD = MAX_BODY - 1024
# A slip of the finger should not fill the disk of a broker that others use.
MAX_TOTAL_GB = 20

# An option that a scenario does not list has no meaning there.
DEFAULTS: dict[ScenarioName, dict[str, Any]] = {
    "fleet": {"keys": 2_000, "skew": 0, "rate": 500, "duration": 10, "step_time": 0.02},
    "delays": {"keys": 10_000, "skew": 0, "rate": 4_000, "duration": 5, "step_time": 0, "delay": 10},
    "campaign": {"keys": 100_000, "rate": None, "step_time": 0},
    "callbacks": {"rate": 500, "duration": 10, "step_time": 0.02},
}
_FOR_ALL = {"payload": 0, "workers": 1, "partitions": DEFAULT_PARTITIONS, "patience": 30}
_RANGES = {
    "keys": (1, MAX_ITEMS),
    "skew": (0, 10),
    "payload": (0, MAX_PAYLOAD),
    "workers": (1, MAX_PARTITIONS),
    "partitions": (1, MAX_PARTITIONS),
    "step_time": (0, 300),
}


@dataclass(frozen=True, kw_only=True)
class Options:
    """Times are in seconds."""

    scenario: ScenarioName
    keys: int = 1
    skew: float = 0
    rate: float | None = None
    duration: float = 0
    delay: float = 0
    step_time: float = 0
    payload: int
    workers: int
    partitions: int
    patience: float

    @classmethod
    def of(cls, scenario: ScenarioName, **given: float | None) -> "Options":
        """The scenario's defaults, with whatever is given and not None in their place."""
        values = _FOR_ALL | DEFAULTS[scenario]
        for name, value in given.items():
            if value is None:
                continue
            flag, (least, most) = f"--{name.replace('_', '-')}", _RANGES.get(name, (0, math.inf))
            if name not in values:
                raise InvalidRequest(f"{flag} has no meaning for the {scenario} scenario.", name)
            if not least <= value <= most:
                raise InvalidRequest(f"{flag} must be from {least:,} to {most:,}, not {value:g}.", name)
            values[name] = value
        options = cls(scenario=scenario, **values)
        if options.workers > options.partitions:
            raise InvalidRequest(f"{options.workers} workers need as many partitions. Raise --partitions.", "workers")
        if scenario != "campaign" and not (1 <= options.size <= MAX_JOBS and options.keys <= MAX_JOBS):
            raise InvalidRequest(f"--keys, and --rate times --duration, must each come to 1 to {MAX_JOBS:,}.", "rate")
        if options.size * options.payload > MAX_TOTAL_GB * 1e9:
            raise InvalidRequest(f"With this --payload the test would send more than {MAX_TOTAL_GB} GB.", "payload")
        return options

    @property
    def size(self) -> int:
        return self.keys if self.scenario == "campaign" else round((self.rate or 0) * self.duration)

    def described(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in DEFAULTS[self.scenario] | _FOR_ALL}
