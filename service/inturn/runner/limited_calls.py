"""The calls that need a permit: a step under limits, and `ctx.hold`."""

from collections.abc import AsyncIterator, Awaitable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any

from inturn.app.definitions import StepDefinition
from inturn.app.errors import Fail
from inturn.runner.calls import Call, StepCall
from inturn.runner.failures import failure_of
from inturn.runner.permits import Permit
from inturn.runner.records import Record
from inturn.wire.errors import InvalidRequest
from inturn.wire.internal import Suspend, numbered, user_signal
from inturn.wire.key_values import read_value
from inturn.wire.permits import OWN_LIMIT, Limit, Need, Needs, needs_of, rates_in, waiting_for
from inturn.wire.submission import INTERNAL

if TYPE_CHECKING:
    from inturn.runner.execution import Execution
    from inturn.runner.sequencer import Sequencer

# From a parent that awaits this job: the names and orders of the limits that it and its own parents hold meanwhile.
HELD_ABOVE = f"{INTERNAL}held"

# The holds that the running code is inside of, outermost first.
_holds: ContextVar[tuple["Hold", ...]] = ContextVar("inturn_holds", default=())


class Hold(Call):
    """It ends when its permit is granted. The permit outlasts it, until the block is left."""

    separator = "#"
    permit: Permit | None = None
    is_open = is_fresh = False
    """`is_fresh`: its rates have counted an attempt since the job's code last started from the top."""

    def __init__(self, sequencer: "Sequencer", limits: Sequence[Limit], needs: Needs) -> None:
        super().__init__(sequencer, "hold")
        self.limits, self.needs = limits, needs

    def take(self, on_grant: Call) -> bool:
        """Whether it has its permit. If not, that call waits for it."""
        permits, permit = self.sequencer.execution.permits, self.find_permit()
        if permit.is_granted or not self.needs:
            return True
        permits.ask(permit, on_grant.wake, lasting=True)
        self.is_fresh = False
        return False

    def find_permit(self) -> Permit:
        assert self.record is not None
        self.permit = self.permit or self.sequencer.execution.permits.make(self.record.id, self.needs)
        return self.permit

    def on_due(self) -> None:
        self.wake()

    def _has_outcome(self, record: Record) -> bool:
        return record.kind in ("held", "failed") or super()._has_outcome(record)

    def _begin(self, record: Record) -> None:
        if self.take(self):
            record.kind, record.at, self.is_fresh = "held", self.sequencer.clock(), True
            self._end()
        elif refusal := _wait_for_permit(self, self.limits, self.needs, None):
            record.kind, record.at, record.data = "failed", self.sequencer.clock(), failure_of(refusal, 1)
            self._end(save=True)

    def _answer(self, record: Record) -> None:
        if record.kind == "failed":
            raise Fail(record.data.error)


def hold(execution: "Execution", wanted: Sequence[tuple[Limit, str]]) -> AbstractAsyncContextManager[None]:
    sequencer = execution.sequencer_for("hold")
    limits = [limit for limit, _ in wanted]
    needs = tuple(dict.fromkeys(need for limit, value in wanted for need in limit.needs(value)))
    return _holding(Hold(sequencer, limits, needs))


@asynccontextmanager
async def _holding(call: Hold) -> AsyncIterator[None]:
    execution, outer = call.sequencer.execution, _holds.get()
    _check_order(execution, call.limits, "ctx.hold")
    execution.uses_holds, permits = True, execution.permits
    try:
        await execution.built_in(call, None, limits=sorted({(need.limit, need.value) for need in call.needs}))
        if call.is_fresh:
            permits.spend(call.find_permit())
        call.is_open = True
        _holds.set((*outer, call))
        yield
    except BaseException as error:
        if call.is_fresh:
            permits.slow(error, call.needs)
        raise
    finally:
        call.is_open = False
        # A job that has lost its lease is replayed from before this point.
        if call.record and execution.may_go_on:
            permits.release(call.find_permit())
        if execution.is_tracked:
            _holds.set(outer)


class LimitedStep(StepCall):
    _permit: Permit | None = None

    def __init__(
        self, sequencer: "Sequencer", step: StepDefinition, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        super().__init__(sequencer, step, partial(step.function, *args, **kwargs))
        execution, self._holds = sequencer.execution, _holds.get()
        try:
            self._needs = needs_of(step.limits, execution.key, step.arguments_by_name(args, kwargs))
        except (InvalidRequest, TypeError) as error:
            raise Fail(f'Step "{step.name}" cannot take its limits. {error}') from None
        self._limits = (*step.limits, *(limit for each in self._holds for limit in each.limits))
        _check_order(execution, places_in(step.limits, self._needs), f'Step "{step.name}"')

    def _go_on(self) -> Awaitable[None] | None:
        attempt = super()._go_on()
        if self.phase in ("blocked", "ending"):
            self._release()
        return attempt

    def _begin(self, record: Record) -> Awaitable[None] | None:
        sequencer = self.sequencer
        is_backing_off = record.kind == "retrying" and record.data.next_try > sequencer.clock()
        if not is_backing_off and sequencer.may_execute() and (lacking := self._lacking(record)):
            if refusal := _wait_for_permit(self, self._limits, lacking, self.name):
                self._note_failure(record, refusal)
            return None
        attempt = super()._begin(record)
        if attempt and self._permit:
            sequencer.execution.permits.spend(self._permit)
        return attempt

    def _lacking(self, record: Record) -> Needs:
        permits = self.sequencer.execution.permits
        if self._permit is None:
            holds = [each for each in self._holds if each.is_open]
            for each in holds:
                # A retry that resumes a failed job replays its holds, whose permits were given back.
                if not each.take(self):
                    return each.needs
                if not each.is_fresh:
                    permits.spend(each.find_permit())
            is_retry = record.kind == "retrying"
            around = [need for each in holds if is_retry or not each.is_fresh for need in each.needs]
            for each in holds:
                each.is_fresh = True
            needs = (*self._needs, *rates_in([*around, *permits.of_job] if is_retry else around))
            if not needs:
                return ()
            self._permit = permits.make(record.id, tuple(dict.fromkeys(needs)))
        if self._permit.is_granted:
            return ()
        permits.ask(self._permit, self.wake)
        return self._permit.needs

    def _attempted(self) -> None:
        assert self.attempt is not None
        permits = self.sequencer.execution.permits
        around = (*permits.of_job, *(need for each in self._holds if each.is_open for need in each.needs))
        permits.slow(self.attempt.error, self._needs, around)
        self._release()
        super()._attempted()

    def _release(self) -> None:
        if self._permit:
            self.sequencer.execution.permits.release(self._permit)
            self._permit = None


def _wait_for_permit(call: Call, limits: Iterable[Limit], needs: Needs, step: str | None) -> Fail | None:
    """Returns the error if it could wait for ever."""
    held, next_signal = held_above(call.sequencer.execution)
    if conflict := conflict_with(held, places_in(limits, needs), needs, "a job that awaits this one"):
        return Fail(f"It needs {conflict}")
    call._wait_for(Suspend("waiting", waiting_for(needs), signals=(next_signal,), step=step))
    return None


def conflict_with(held: Mapping[str, int], wanted: Iterable[Limit], needs: Needs, holder: str) -> str | None:
    """Why a child may not take these limits while its parents hold those. It is as if they took them themselves."""
    for limit in wanted if held else ():
        title = next(need.title for need in needs if need.limit == limit.name and not need.period)
        if limit.name in held:
            return (
                f"{title}, which {holder} holds{', for this value or another' if limit.by else ''}. "
                "Wait outside the hold, or put the limit on only one of the two."
            )
        last = max(held, key=held.__getitem__)
        if limit.order < held[last] and not limit.name.startswith(OWN_LIMIT):
            return (
                f'{title} while {holder} holds "{last}", which could deadlock. '
                f'Wait outside the hold, or declare "{last}" before "{limit.name}".'
            )
    return None


def held_above(execution: "Execution") -> tuple[dict[str, int], str]:
    """By name, the orders of the limits that the jobs which await this one hold. And the signal that tells of more."""
    signals, held = execution.run.signals, dict[str, int]()
    names = (numbered(user_signal(HELD_ABOVE), number) for number in count(1))
    while (name := next(names)) in signals:
        held.update(read_value(signals[name]))
    return held, name


def places_in(limits: Iterable[Limit], needs: Iterable[Need]) -> list[Limit]:
    """The limits under whose concurrency these needs take a place."""
    names = {need.limit for need in needs if not need.period}
    return [limit for limit in limits if limit.name in names]


def places_held(execution: "Execution") -> list[Limit]:
    """Those that the running code cannot give back while it waits."""
    of_holds = (limit for each in _holds.get() if each.is_open for limit in places_in(each.limits, each.needs))
    return [*places_in(execution.definition.limits, execution.permits.of_job), *of_holds]


def _check_order(execution: "Execution", wanted: Iterable[Limit], who: str) -> None:
    """If all take their places in one order, no circle of jobs can wait for one another."""
    held = places_held(execution)
    names, last = {limit.name for limit in held}, max(held, key=lambda limit: limit.order, default=None)
    for limit in wanted if last else ():
        assert last is not None
        if limit.concurrency and limit.name in names:
            raise Fail(
                f'{who} needs the limit "{limit.name}", which this job holds already, so it could wait for ever. '
                "Take all its values in one ctx.hold, or name the limit in one place only."
            )
        if limit.concurrency and limit.order < last.order:
            raise Fail(
                f'{who} needs the limit "{limit.name}" while this job holds "{last.name}", which could deadlock. '
                f'Take both in one ctx.hold, or declare "{last.name}" before "{limit.name}".'
            )
