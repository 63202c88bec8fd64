"""Devices behind one loopback port. They obey in any order, and write down what they were told."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from random import Random
from typing import Literal

import orjson

STEPS = ("drain", "flash", "restore")

Ending = Literal["done", "error", "rejected", "cut off"]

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
    ending: Ending | None = None


@dataclass
class Device:
    seen: list[Command] = field(default_factory=list)
    rejects: int | None = None
    """The version that it will not take."""

    @property
    def busy_with(self) -> list[Command]:
        return [command for command in self.seen if command.ending is None]


class Fleet:
    def __init__(self, size: int, upgrades: int) -> None:
        self._random = Random()
        self.upgrades = upgrades
        self.devices = {f"sw-{number:03}": Device() for number in range(1, size + 1)}
        for name in self._random.sample(list(self.devices), 1 + size // _ONE_BAD_IMAGE_IN):
            self.devices[name].rejects = self._random.randint(1, upgrades)
        self.endings: Counter[Ending] = Counter()
        self.busy: Counter[int] = Counter()
        """Commands under way, by worker."""

    async def listen(self) -> asyncio.Server:
        return await asyncio.start_server(self._obey, "127.0.0.1", 0, backlog=len(self.devices) + 100)

    async def _obey(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            name, version, step, worker = orjson.loads(await reader.readline())
        except (OSError, ValueError):
            writer.close()  # its sender died before saying anything
            return
        device = self.devices[name]
        command = Command(version, step, worker, overlapped=bool(device.busy_with))
        device.seen.append(command)
        self.busy[worker] += 1
        ending: Ending = "cut off"
        try:
            # The read ends only if the sender hangs up.
            async with asyncio.timeout(_SECONDS[step] * self._random.uniform(0.5, 1.5)):
                await reader.read()
        except TimeoutError:
            ending = self._ending(device, command)
            writer.write(f"{ending}\n".encode())
        except (OSError, asyncio.CancelledError):
            pass
        command.ending = ending
        self.endings[ending] += 1
        self.busy[worker] -= 1
        writer.close()

    def _ending(self, device: Device, command: Command) -> Ending:
        if command.step == "flash" and command.version == device.rejects:
            return "rejected"
        return "error" if self._random.random() < _ERROR_SHARE else "done"
