"""The tasks of one job: their labels, and what each is waiting for.

A label is the parent's, a digest of the task's function and plain arguments, and its place among equals. So it does
not depend on the order in which tasks get to their calls.
"""

import asyncio
import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from inspect import unwrap
from types import AsyncGeneratorType, CodeType, FrameType, FunctionType
from typing import TYPE_CHECKING, Any, Literal
from zlib import crc32

from inturn.app.parameters import Parameters
from inturn.runner.cleanup import is_cleaning_up
from inturn.runner.digests import Seen, short_hash
from inturn.runner.records import Label
from inturn.runner.task_body import task_body

if TYPE_CHECKING:
    from inturn.runner.calls import Call
    from inturn.runner.sequencer import Sequencer

Waits = Literal["task", "timer", "lock", "other"]

_TASKS = asyncio.tasks.__file__
_LOCKS = (asyncio.locks.__file__, asyncio.queues.__file__)
_ASYNCIO = (_TASKS, *_LOCKS)
_MAX_CACHED = 4_096

_parameters: dict[int, tuple[CodeType, Parameters]] = {}


class Branch:
    """The calls that share a label. They are one task's, and those of a task that `wait_for` makes for it."""

    __slots__ = (
        "calls",
        "counts",
        "is_ambiguous",
        "is_unknown",
        "label",
        "latest_call",
        "parent",
        "started_with",
        "tasks",
        "timers",
    )

    def __init__(self, label: str | None, parent: "Branch | None" = None, started_with: Label | None = None) -> None:
        self.label, self.parent, self.started_with = label, parent, started_with
        self.counts: dict[str, int] = {}
        self.timers: dict[str, int] = {}
        """By kind, since its latest call."""
        self.latest_call: Call | None = None
        self.calls = self.tasks = 0
        self.is_unknown = self.is_ambiguous = False

    def count(self, name: str) -> int:
        number = self.counts[name] = self.counts.get(name, 0) + 1
        return number


class JobTask:
    __slots__ = (
        "branch",
        "cleanup_failure",
        "future",
        "has_called",
        "is_cleanup",
        "is_owned",
        "owns_branch",
        "task",
        "waits",
    )

    task: asyncio.Task[Any]

    def __init__(self, branch: Branch, *, is_owned: bool = True, is_cleanup: bool = False) -> None:
        self.branch = branch
        self.is_owned = is_owned
        """It runs the app's code. A library's task, such as the reader of a connection, is left to itself."""
        self.is_cleanup = is_cleanup
        self.has_called = self.owns_branch = False
        self.cleanup_failure: BaseException | None = None
        self.future: object = None
        self.waits: Waits = "other"


class _Task(asyncio.Task[Any]):
    """Its hash is the same on every replay, and so is the order of a set that `asyncio.wait` returns."""

    def __init__(self, coro: Any, stable_hash: int, **options: Any) -> None:
        self._stable_hash = stable_hash
        super().__init__(coro, **options)

    def __hash__(self) -> int:
        return self._stable_hash


class Tasks:
    def __init__(self, sequencer: "Sequencer") -> None:
        self._sequencer = sequencer
        self._shared = sequencer.execution.shared
        self.main = JobTask(sequencer.root)
        self.main.task, self.main.has_called = sequencer.execution.task, True
        self.helpers: dict[asyncio.Task[Any], JobTask] = {}
        self.outside_calls: dict[asyncio.Task[Any], JobTask] = {}
        """The helpers that are in no call."""
        self.held_back: list[Callable[[], object]] | None = None
        """Set while a task is being created whose first step must wait."""
        self._creating: JobTask | None = None
        self._unordered: list[tuple[int, JobTask, list[Callable[[], object]]]] = []
        self._positions: dict[int, int] = {}
        self._seen: dict[Branch, Seen] = {}

    def current(self) -> JobTask:
        task = self._shared.current_task()
        assert task is not None
        return self._find(task) or self._adopt(task)

    def owns(self, task: object) -> bool:
        job_task = self._find(task)
        return job_task is not None and job_task.is_owned

    def owned(self) -> list[JobTask]:
        return [each for each in (self.main, *self.helpers.values()) if each.is_owned and not each.task.done()]

    def create(self, coro: Any, options: dict[str, Any], caller: FrameType) -> asyncio.Task[Any]:
        sequencer, shared, running = self._sequencer, self._shared, self._shared.current_task()
        # The event loop closes an abandoned async generator in a task, where its `finally` block runs.
        closes_generator = running is None and type(coro).__name__ == "async_generator_athrow"
        parent = self.main if closes_generator else self._find(running)
        if parent is None or not parent.is_owned or not asyncio.iscoroutine(coro):
            return shared.hooks.create_task(coro, **options)
        sequencer.watch()
        is_cleanup = closes_generator or parent.is_cleanup or (running is not None and is_cleaning_up(caller, running))
        maker, call = _asyncio_function(caller), sequencer.call_of(coro)
        job_task = JobTask(parent.branch, is_owned=bool(call) or self._is_the_apps(coro), is_cleanup=is_cleanup)
        # Up to Python 3.11 `wait_for` runs its coroutine in a task, and since then in the caller's.
        is_wait_for = maker is not None and maker.f_code.co_name == "wait_for"
        if not (call or (is_wait_for and not sequencer.history.follows_format_1)):
            self._give_branch(job_task, parent.branch, coro)
        held_back: list[Callable[[], object]] | None = None
        if maker is not None and not is_wait_for:
            held_back, position = [], self._position(coro, maker)
            self._unordered.append((position, job_task, held_back))
            name = f"{parent.branch.label} {position if position >= 0 else id(coro)}"
        else:
            self._give_label(job_task.branch)
            # By its label if it has one, which tasks that only some runs start do not shift.
            label = job_task.branch.label if job_task.owns_branch else None
            parent.branch.tasks += not (label or is_wait_for)
            name = label or f"{parent.branch.label} {parent.branch.tasks}"
        self._creating, self.held_back = job_task, held_back
        try:
            task = self._new_task(coro, options, name)
        finally:
            self._creating = self.held_back = None
        if call:
            call.task = task
        if task not in self.helpers:
            self._add(task, job_task)
        if sys.version_info < (3, 13) and caller.f_code.co_filename == asyncio.taskgroups.__file__:
            task.add_done_callback(partial(_take_back_cancel, caller.f_locals["self"]))
        return task

    def close(self) -> None:
        for task in self.helpers:
            task.remove_done_callback(self._ended)
        self.helpers.clear()
        self.outside_calls.clear()

    # What they wait for.

    def in_plain_code(self) -> list[JobTask]:
        execution = self._sequencer.execution
        main = [] if execution.code_has_stopped or self._sequencer.main_is_in_call else [self.main]
        return [each for each in (*main, *self.outside_calls.values()) if each.is_owned and not each.task.done()]

    def plain_waits(self) -> set[Waits]:
        waits = set(map(self._still_waits_for, self.in_plain_code()))
        # A library's task with a second done-callback, besides `_ended`, is being awaited.
        libraries = (task for task, each in self.outside_calls.items() if not each.is_owned)
        return waits | {"other"} if any(len(_callbacks(task)) > 1 for task in libraries) else waits

    def waits_for(self, task: asyncio.Task[Any]) -> Waits:
        future, frames = getattr(task, "_fut_waiter", None), list(frames_of(task))
        if future is None or not frames:
            return "other"
        code = frames[-1].f_code
        if isinstance(future, asyncio.Task) or hasattr(future, "_children"):
            return self._for_futures(getattr(future, "_children", (future,)))
        if code.co_filename == asyncio.taskgroups.__file__:
            return "task"
        if code.co_filename in _LOCKS:
            return "task" if len(frames) > 1 and frames[-2].f_code.co_filename == _TASKS else "lock"
        if code.co_filename == _TASKS and code.co_name == "sleep":
            is_own = len(frames) == 1 or self._shared.code.owns(frames[-2].f_code.co_filename)
            return "timer" if is_own or frames[-2].f_code.co_filename == _TASKS else "other"
        if code.co_filename == _TASKS:
            variables = frames[-1].f_locals
            return self._for_futures(variables.get("fs") or [variables.get("fut")])
        shields = any(getattr(each, "__qualname__", "").startswith("shield.") for each, _ in _callbacks(future))
        return "task" if shields else "other"

    def are_not_yet_at(self, places: dict[str, str]) -> bool:
        """Whether a task that a stop once met in plain code is now in other plain code, and so on its way there."""
        waiting = (each for each in self.in_plain_code() if each.branch.label in places)
        plain = (each for each in waiting if self.waits_for(each.task) != "task")
        return any(self.place_of(each.task) != places[each.branch.label or ""] for each in plain)

    def place_of(self, task: asyncio.Task[Any]) -> str:
        own = [frame for frame in frames_of(task) if self._shared.code.owns(frame.f_code.co_filename)]
        return f"{own[-1].f_code.co_name}+{own[-1].f_lineno - own[-1].f_code.co_firstlineno}" if own else "?"

    def _still_waits_for(self, job_task: JobTask) -> Waits:
        """Each wait asks this of every task in a pool, and reading their frames anew costs ten times as much."""
        future = getattr(job_task.task, "_fut_waiter", None)
        if job_task.waits == "other" or future is not job_task.future:
            job_task.future, job_task.waits = future, self.waits_for(job_task.task)
        return job_task.waits

    def _for_futures(self, futures: Sequence[Any]) -> Waits:
        pending = (each for each in futures if asyncio.isfuture(each) and not each.done())
        nested = (self._for_futures(each._children) if hasattr(each, "_children") else each for each in pending)
        return "task" if all(each == "task" or self.owns(each) for each in nested) else "other"

    # Keeping track.

    def _is_the_apps(self, coro: Any) -> bool:
        code, owns = _code_of(coro), self._shared.code.owns
        if code is None or code.co_filename in _ASYNCIO or owns(code.co_filename):
            return True
        # It may be a library's decorator around the app's function.
        return owns(_unwrapped(_function_of(coro), code).co_filename)

    def _find(self, task: Any) -> JobTask | None:
        if task is self.main.task:
            return self.main
        if self._creating and (running := self._shared.current_task()) and running is task and task not in self.helpers:
            # An eager task runs before its creation returns.
            self._add(running, self._creating)
        return self.helpers.get(task)

    def _adopt(self, task: asyncio.Task[Any]) -> JobTask:
        """One that a library made, or a callback."""
        self._sequencer.watch()
        job_task = JobTask(self.main.branch)
        self._give_branch(job_task, self.main.branch, task.get_coro())
        self._give_label(job_task.branch)
        self._add(task, job_task)
        return job_task

    def _add(self, task: asyncio.Task[Any], job_task: JobTask) -> None:
        job_task.task = task
        self.helpers[task] = self.outside_calls[task] = job_task
        task.add_done_callback(self._ended)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self.outside_calls.pop(task, None)
        if job_task := self.helpers.pop(task, None):
            self._sequencer.task_ended(job_task)

    def _new_task(self, coro: Any, options: dict[str, Any], name: str) -> asyncio.Task[Any]:
        shared, execution, coro = self._shared, self._sequencer.execution, task_body(coro)
        if shared.loop.get_task_factory():
            return shared.hooks.create_task(coro, **options)
        given = {option: value for option, value in options.items() if value is not None}
        return _Task(coro, crc32(ascii((execution.key, execution.job.id, name)).encode()), loop=shared.loop, **given)

    def _give_branch(self, job_task: JobTask, parent: Branch, coro: Any) -> None:
        job_task.owns_branch = True
        if self._sequencer.history.follows_format_1:
            job_task.branch = Branch(None, parent if parent.label is not None else parent.parent)
        else:
            job_task.branch = Branch(None, parent, self._sequencer.started_with(coro, self._seen_in_turn(parent)))

    def _seen_in_turn(self, parent: Branch) -> Seen:
        """Tasks that a parent starts in one turn all begin after it, so what they share is digested once."""
        if not self._seen:
            self._shared.hooks.call_soon(self._seen.clear, context=self._shared.empty_variables)
        return self._seen.setdefault(parent, {})

    def _give_label(self, branch: Branch) -> None:
        if branch.started_with is None or branch.parent is None or branch.label is not None:
            return
        replay, parent = self._sequencer.replay, branch.parent
        digest = short_hash(" ".join(branch.started_with).encode())[:8]
        branch.label = f"{parent.label}{digest}.{parent.count(digest)}/"
        if replay and (recorded := replay.claim_label(branch.label, branch.started_with)):
            branch.label = recorded
        elif replay:
            branch.is_unknown = True
            while replay.is_claimed(branch.label):
                branch.label = f"{parent.label}{digest}.{parent.count(digest)}/"

    def _position(self, coro: Any, maker: FrameType) -> int:
        """`as_completed` makes its tasks in the order of a set. They are started in the order they were given in."""
        if not self._unordered:
            given = maker.f_locals.get("fs")
            is_ordered = isinstance(given, Sequence | dict | type({}.values()) | type({}.keys()))
            self._positions = {id(each): place for place, each in enumerate(given)} if is_ordered and given else {}
            self._shared.hooks.call_soon(self._start_in_order)
        return self._positions.get(id(coro), -1)

    def _start_in_order(self) -> None:
        unordered, self._unordered = self._unordered, []

        def order(entry: tuple[int, JobTask, object]) -> tuple[int, Sequence[str]]:
            position, job_task, _ = entry
            return position, job_task.branch.started_with or () if job_task.owns_branch else ()

        unordered.sort(key=order)
        for before, entry in zip([None, *unordered], unordered, strict=False):
            position, job_task, first_steps = entry
            if job_task.owns_branch:
                if position < 0 and before and order(before) == order(entry) and _differ(before[1].task, job_task.task):
                    before[1].branch.is_ambiguous = job_task.branch.is_ambiguous = True
                self._give_label(job_task.branch)
            for step in first_steps:
                step()


def arguments_of(coro: Any) -> tuple[str, list[tuple[str, Any]]]:
    """The name of a coroutine's function, and those of its arguments that may be compared."""
    code, frame = _code_of(coro), _frame_of(coro)
    if code is None or frame is None:
        return type(coro).__name__, []
    function = _function_of(coro)
    inner = _unwrapped(function, code)
    if id(inner) not in _parameters:
        if len(_parameters) >= _MAX_CACHED:
            _parameters.clear()
        _parameters[id(inner)] = inner, Parameters.of(function) if function else Parameters()
    given = _parameters[id(inner)][1].compared_in(frame)
    if code.co_filename in _ASYNCIO:
        # A timeout may come from a clock.
        given = [(name, value) for name, value in given if hasattr(value, "__await__")]
    return inner.co_name, given


def frames_of(task: asyncio.Task[Any]) -> Iterator[FrameType]:
    """Those of a task that is waiting, from the outermost."""
    awaited: Any = getattr(body := task.get_coro(), "coroutine", body)
    while awaited is not None:
        if (frame := _frame_of(awaited)) is None:
            # What drives an async generator has no frame of its own.
            is_driver = type(awaited).__name__.startswith("async_generator_")
            inside = (each for each in gc.get_referents(awaited) if isinstance(each, AsyncGeneratorType))
            awaited = next(inside, None) if is_driver else None
        else:
            yield frame
            awaited = next(
                filter(None, map(partial(_attribute, awaited), ("cr_await", "ag_await", "gi_yieldfrom"))), None
            )


def error_of(task: asyncio.Task[Any]) -> BaseException | None:
    """Unlike `exception()`, it leaves asyncio to log an error that the job never asks for."""
    return getattr(task, "_exception", None)


def forget_task(task: asyncio.Task[Any]) -> None:
    """Take a task that will never end out of `all_tasks`, so that closing the loop does not wait for it."""
    asyncio.tasks._unregister_task(task)


def _take_back_cancel(group: Any, task: asyncio.Task[Any]) -> None:
    """Before Python 3.13, a TaskGroup whose task fails during its exit cancels its parent and never takes that back.

    A timeout around it would then raise CancelledError, which looks as if the event loop were closing.
    """
    will_cancel = group._exiting and not (group._aborting or group._parent_cancel_requested)
    if will_cancel and not task.cancelled() and task.exception() is not None:
        # The group's own callback comes in between.
        task.get_loop().call_soon(group._parent_task.uncancel)


def _attribute(owner: object, name: str) -> Any:
    return getattr(owner, name, None)


def _frame_of(awaited: object) -> FrameType | None:
    return next(filter(None, map(partial(_attribute, awaited), ("cr_frame", "ag_frame", "gi_frame"))), None)


def _code_of(coro: object) -> CodeType | None:
    return getattr(coro, "cr_code", None) or getattr(coro, "gi_code", None)


def _function_of(coro: object) -> FunctionType | None:
    code = _code_of(coro)
    return next((each for each in gc.get_referents(coro) if type(each) is FunctionType and each.__code__ is code), None)


def _unwrapped(function: FunctionType | None, code: CodeType) -> CodeType:
    return getattr(unwrap(function), "__code__", code) if function and hasattr(function, "__wrapped__") else code


def _callbacks(future: object) -> Sequence[tuple[Any, Any]]:
    return getattr(future, "_callbacks", None) or ()


def _asyncio_function(frame: FrameType | None) -> FrameType | None:
    """The frame of the `wait_for` or `as_completed` that is creating a task, if one is."""
    while frame and frame.f_code.co_filename == _TASKS:
        if frame.f_code.co_name in ("wait_for", "as_completed"):
            return frame
        frame = frame.f_back
    return None


def _differ(one: asyncio.Task[Any], other: asyncio.Task[Any]) -> bool:
    frames = [_frame_of(task.get_coro()) for task in (one, other)]
    first, second = ([id(value) for value in frame.f_locals.values()] if frame else [] for frame in frames)
    return first != second
