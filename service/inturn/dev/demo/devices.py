"""Devices behind one loopback port. They take commands in any order, and record them."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from random import Random
from typing import Literal

import orjson

STEPS = ("drain", "flash", "restore")

Outcome = Literal["done", "error", "rejected", "cut off"]

_SECONDS = {"drain": 0.3, "flash": 1.0, "restore": 0.3}
_ERROR_SHARE = 0.08
_ONE_BAD_IMAGE_IN = 60


@dataclass
class Command:
    version: int
    step: str
    worker: int = 0
    """The process id of its sender."""
    overlapped: bool = False
    """It came while the device was busy with another."""
    outcome: Outcome | None = None


@dataclass
class Device:
    seen: list[Command] = field(default_factory=list)
    rejects: int | None = None
    """The version that it will not take."""

    @property
    def busy_with(self) -> list[Command]:
        return [command for command in self.seen if command.outcome is None]


class Simulator:
    def __init__(self, size: int, upgrades: int) -> None:
        self._random = Random()
        self.upgrades = upgrades
        self.devices = {f"sw-{number:03}": Device() for number in range(1, size + 1)}
        for name in self._random.sample(list(self.devices), 1 + size // _ONE_BAD_IMAGE_IN):
            self.devices[name].rejects = self._random.randint(1, upgrades)
        self.outcomes: Counter[Outcome] = Counter()
        self.busy: Counter[int] = Counter()
        """Commands under way, by worker."""

    async def listen(self) -> asyncio.Server:
        return await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=len(self.devices) + 100)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            name, version, step, worker = orjson.loads(await reader.readline())
        except (OSError, ValueError):
            writer.close()  # its sender died before saying anything
            return
        device = self.devices[name]
        command = Command(version, step, worker, overlapped=bool(device.busy_with))
        device.seen.append(command)
        self.busy[worker] += 1
        outcome: Outcome = "cut off"
        try:
            # The read ends only if the sender hangs up.
            async with asyncio.timeout(_SECONDS[step] * self._random.uniform(0.5, 1.5)):
                await reader.read()
        except TimeoutError:
            outcome = self._outcome(device, command)
            writer.write(f"{outcome}\n".encode())
        except (OSError, asyncio.CancelledError):
            pass
        command.outcome = outcome
        self.outcomes[outcome] += 1
        self.busy[worker] -= 1
        writer.close()

    def _outcome(self, device: Device, command: Command) -> Outcome:
        if command.step == "flash" and command.version == device.rejects:
            return "rejected"
        return "error" if self._random.random() < _ERROR_SHARE else "done"
