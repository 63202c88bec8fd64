"""Submitting a job by its function, with arguments and a result that a type checker knows."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from functools import partial, update_wrapper
from typing import TYPE_CHECKING, Any, Concatenate, Generic, ParamSpec, Protocol, TypeAlias, overload

from typing_extensions import TypeVar

from inturn.wire.errors import InvalidRequest
from inturn.wire.values.packing import pack_arguments

# A client imports this module, and needs the others only if its program has an app.
if TYPE_CHECKING:
    from inturn.app.context import Context
    from inturn.app.definitions import JobDefinition

P = ParamSpec("P")
Q = ParamSpec("Q")
T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True, default=Any)

_REGISTRATIONS = "_inturn_registrations"


@dataclass(frozen=True)
class JobCall(Generic[R_co]):
    """A job and its arguments, as `with_args` gives them. Nothing runs until it is submitted."""

    function: Callable[..., Any]
    args: dict[str, Any] = field(repr=False)


JobToSubmit: TypeAlias = str | Callable[..., Any] | JobCall[T]


class JobFunction(Protocol[P, R_co]):
    """What a type checker sees under `@app.job`."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R_co: ...

    @overload
    def with_args(
        self: JobFunction[Concatenate[Context, Q], Coroutine[Any, Any, T]], /, *args: Q.args, **kwargs: Q.kwargs
    ) -> JobCall[T]: ...
    @overload
    def with_args(self: JobFunction[Q, Coroutine[Any, Any, T]], /, *args: Q.args, **kwargs: Q.kwargs) -> JobCall[T]: ...
    @overload
    def with_args(
        self: JobFunction[Concatenate[Context, Q], T], /, *args: Q.args, **kwargs: Q.kwargs
    ) -> JobCall[T]: ...
    @overload
    def with_args(self: JobFunction[Q, T], /, *args: Q.args, **kwargs: Q.kwargs) -> JobCall[T]: ...


@dataclass
class _Registrations:
    """A function may be a job of several apps, or of one under several names."""

    function: Callable[..., Any]
    by_app: dict[str, dict[str, JobDefinition]] = field(default_factory=dict)


def as_job(app: str, definition: JobDefinition) -> Any:
    """The job's own function, which now has `with_args`."""
    function: Any = definition.function
    found = _registrations_of(function)
    if found is None:
        found = _Registrations(function)
        try:
            setattr(function, _REGISTRATIONS, found)
        except AttributeError:
            # A bound method takes no attributes.
            function = found.function = update_wrapper(partial(function), function)
            setattr(function, _REGISTRATIONS, found)
    found.by_app.setdefault(app, {})[definition.name] = definition
    function.with_args = partial(_with_args, function, definition)
    return function


def definition_of(job: Callable[..., Any] | JobCall, app: str) -> JobDefinition:
    function = job.function if isinstance(job, JobCall) else job
    name, found = getattr(function, "__name__", function), _registrations_of(function)
    if found is None:
        raise InvalidRequest(f'{name} is no job of app "{app}". Put @app.job on it.', "job")
    if app not in found.by_app:
        raise InvalidRequest(f'{name} is no job of app "{app}", but of app "{min(found.by_app)}".', "job")
    first, *others = found.by_app[app].values()
    if others:
        raise InvalidRequest(f'{name} is both job "{first.name}" and job "{others[0].name}". Submit it by name.', "job")
    return first


def with_job_name(fields: Mapping[str, Any], app: str) -> dict[str, Any]:
    """A submission whose "job" is a function or a `JobCall`, with a name and checked arguments in its place."""
    job, args = fields["job"], fields.get("args")
    definition = definition_of(job, app)
    if isinstance(job, JobCall):
        if args is not None:
            raise InvalidRequest('Give the arguments to with_args() or as "args", not both.', "args")
        args = job.args
        # A result that could not be read is refused before the job is sent.
        _ = definition.result
    definition.arguments.check(pack_arguments(args))
    return {**fields, "job": definition.name, "args": args}


def result_reader(job: object, app: str) -> Callable[[Any], Any] | None:
    """What turns the job's JSON result into the type that `with_args` has promised."""
    return definition_of(job, app).result.read if isinstance(job, JobCall) else None


def _registrations_of(function: object) -> _Registrations | None:
    found: _Registrations | None = getattr(function, _REGISTRATIONS, None)
    # `functools.wraps` copies the attribute to a wrapper, which is not that job.
    return found if found and found.function is function else None


def _with_args(function: Callable[..., Any], definition: JobDefinition, /, *args: Any, **kwargs: Any) -> JobCall:
    if args:
        names = definition.arguments.positional
        if len(args) > len(names):
            raise TypeError(f'Job "{definition.name}" takes {len(names)} arguments by position, not {len(args)}.')
        by_position = dict(zip(names, args, strict=False))
        if twice := by_position.keys() & kwargs.keys():
            raise TypeError(f'Job "{definition.name}" was given the argument "{min(twice)}" twice.')
        kwargs = by_position | kwargs
    return JobCall(function, kwargs)
