"""A run's side of limits: the permits that its calls ask for, use and give back."""

from collections.abc import Callable
from functools import cached_property
from itertools import count
from typing import TYPE_CHECKING

from inturn.app.errors import RetryAfter
from inturn.wire.errors import InvalidRequest
from inturn.wire.permits import AGAIN_SLOT, JOB_SLOT, OWN_LIMIT, Needs, PermitChange, needs_of_job, rates_in

if TYPE_CHECKING:
    from inturn.runner.execution import Execution


class Permit:
    __slots__ = ("is_granted", "needs", "on_grant", "signal", "slot")

    def __init__(self, slot: str, needs: Needs) -> None:
        self.slot, self.needs = slot, needs
        self.signal = ""
        """Tells this ask from the slot's earlier ones. Empty until it has been asked for."""
        self.is_granted = False
        self.on_grant: list[Callable[[], object]] = []


class RunPermits:
    def __init__(self, execution: "Execution") -> None:
        self._execution = execution
        # By slot: what was granted before this pass through the job's code began.
        self._inherited = dict(execution.run.permits or {})
        self._awaited: dict[str, Permit] = {}
        self._numbers = count()
        self._will_report = False

    @cached_property
    def of_job(self) -> Needs:
        execution, definition = self._execution, self._execution.definition
        try:
            return needs_of_job(definition.limits, definition.defaults, execution.key, execution.job)
        except InvalidRequest:
            # A deploy has given a job that had begun a limit for which it has no value.
            return ()

    def make(self, slot: str, needs: Needs) -> Permit:
        permit = Permit(slot, needs)
        if signal := self._inherited.pop(slot, None):
            permit.signal, permit.is_granted = signal, True
        return permit

    def ask(self, permit: Permit, on_grant: Callable[[], object], *, lasting: bool = False) -> None:
        """It goes out with the next report."""
        permit.on_grant.append(on_grant)
        if not permit.signal:
            permit.signal = f"{self._execution.fence}.{next(self._numbers)}"
            self._awaited[permit.slot] = permit
            self._change(PermitChange("ask", permit.slot, permit.signal, permit.needs, lasting))

    def granted(self, signals: dict[str, str]) -> None:
        # An unwinding job still counts as waiting, so its lane starts it again for these.
        for slot, signal in () if self._execution.is_unwinding else signals.items():
            if (permit := self._awaited.get(slot)) and permit.signal == signal:
                del self._awaited[slot]
                permit.is_granted, waiting, permit.on_grant = True, permit.on_grant, []
                for on_grant in waiting:
                    on_grant()

    def spend(self, permit: Permit) -> None:
        """Its attempt begins now."""
        if rates_in(permit.needs):
            self._change(PermitChange("spend", permit.slot))
            self.report_soon()

    def launched(self, signals: dict[str, str]) -> None:
        self.granted(signals)
        if JOB_SLOT in signals or AGAIN_SLOT in signals:
            self._change(PermitChange("spend", JOB_SLOT))
            self.report_soon()

    def release(self, permit: Permit) -> None:
        """What an unwinding job lets go of, it still needs when it is replayed."""
        if permit.signal and not self._execution.is_unwinding:
            self._awaited.pop(permit.slot, None)
            permit.signal, permit.is_granted, permit.on_grant = "", False, []
            self._change(PermitChange("release", permit.slot))
            self.report_soon()

    def slow(self, error: BaseException | None, own: Needs, around: Needs = ()) -> None:
        """A RetryAfter holds back the named limits of the code that raised it, and every rate that it is under."""
        needs = (*(need for need in own if need.period or not need.limit.startswith(OWN_LIMIT)), *rates_in(around))
        if isinstance(error, RetryAfter) and needs:
            self._change(PermitChange("slow", needs=tuple(dict.fromkeys(needs)), millis=error.millis))
            self.report_soon()

    def note_awaited(self) -> None:
        """With the run's last report. The lane gives back whatever else it has asked for."""
        for slot in self._awaited:
            self._change(PermitChange("await", slot))

    def report_soon(self) -> None:
        if not self._will_report:
            self._will_report, shared = True, self._execution.shared
            shared.hooks.call_soon(self._report, context=shared.empty_variables)

    def _report(self) -> None:
        self._will_report, execution = False, self._execution
        if execution.run.permit_changes and execution.has_run:
            if execution.history and execution.is_tracked:
                execution.sequencer.save()
            else:
                execution.run.report(lambda: None)

    def _change(self, change: PermitChange) -> None:
        run = self._execution.run
        if run.permit_changes is None:
            run.permit_changes = []
        run.permit_changes.append(change)
