"""Faults that an operator has to hear of: logged without flooding, and listed while they last."""

import asyncio
import re

import structlog

log = structlog.get_logger()

_REPEAT_SECONDS = 60
_CURRENT_SECONDS = 150


class Alerts:
    def __init__(self) -> None:
        self._latest: dict[str, tuple[float, str]] = {}
        self._logged: dict[str, float] = {}

    def report(self, name: str, message: str) -> None:
        """What follows a colon in the name tells alerts of one kind apart."""
        now = asyncio.get_running_loop().time()
        self._latest[name] = now, message
        if name not in self._logged or now - self._logged[name] > _REPEAT_SECONDS:
            self._logged[name] = now
            log.error(name.partition(":")[0], problem=message)

    def report_refusal(self, reason: str) -> None:
        """Reasons that differ only in a number, such as a size or a partition, count as one."""
        self.report(f"broker_refused:{re.sub(r'[0-9]+', '', reason)}", reason)

    def clear(self, name: str) -> None:
        self._latest.pop(name, None)
        self._logged.pop(name, None)

    def current(self) -> list[str]:
        now = asyncio.get_running_loop().time()
        return [message for at, message in self._latest.values() if now - at < _CURRENT_SECONDS]
