"""The processor time of each process that a job passes through."""

from contextlib import suppress

import psutil

from bench.processes import RUNNER_MODULE, cpu_seconds, family

ROLES = ("engine", "runner", "api", "server")


def runners_of(pid: int) -> list[psutil.Process]:
    found = []
    for process in family(pid):
        with suppress(psutil.NoSuchProcess):
            if RUNNER_MODULE in process.cmdline():
                found.append(process)
    return found


class Meter:
    """Counts from its creation. A worker with no runner process runs the jobs itself, so it counts as the runner."""

    def __init__(self, server: int, worker: int | None = None, api: int | None = None) -> None:
        self._server, self._worker, self._api = server, worker, api
        self._before = self._totals()

    def seconds(self) -> dict[str, float]:
        return {role: max(total - self._before[role], 0) for role, total in self._totals().items()}

    def _totals(self) -> dict[str, float]:
        totals = dict.fromkeys(ROLES, 0.0) | {"server": cpu_seconds(self._server)}
        if self._api:
            totals["api"] = cpu_seconds(self._api)
        if self._worker:
            whole, runners = cpu_seconds(self._worker), runners_of(self._worker)
            totals["runner"] = sum(cpu_seconds(each.pid) for each in runners) if runners else whole
            totals["engine"] = whole - totals["runner"]
        return totals


def per_job(seconds: dict[str, float], jobs: float) -> dict[str, float]:
    figures = {f"{role}_us": spent / jobs * 1e6 for role, spent in seconds.items()}
    return figures | {"worker_us": figures["engine_us"] + figures["runner_us"]}
