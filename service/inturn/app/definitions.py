"""A job and a step, as their decorators describe them."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from inturn.app.codecs import Arguments, StepResult, parameters_of, signature_of
from inturn.app.limits import defaults_of
from inturn.app.parameters import Parameters
from inturn.app.retry import Retry
from inturn.app.typed_results import TypedResult
from inturn.wire.fields import Priority
from inturn.wire.permits import Limit
from inturn.wire.tags import paths_in
from inturn.wire.times import Duration, Moment

DEFAULT_TIMEOUT_SECONDS = 600.0


@dataclass(eq=False)
class StepDefinition:
    function: Callable[..., Any]
    name: str
    timeout: float = DEFAULT_TIMEOUT_SECONDS
    retry: Retry = field(default_factory=Retry)
    at_most_once: bool = False
    limits: tuple[Limit, ...] = ()

    @cached_property
    def _signature(self) -> inspect.Signature:
        return signature_of(self.function)

    def arguments_by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        if all(limit.by in (None, "key") for limit in self.limits):
            return {}
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return {**bound.arguments, **kwargs}

    @cached_property
    def in_thread(self) -> bool:
        return not inspect.iscoroutinefunction(self.function)

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters.of(self.function)

    @cached_property
    def result(self) -> StepResult:
        # Not built at once, as an annotation may name a class that is defined further down.
        return StepResult(self.function, self.name)


@dataclass(eq=False)
class JobDefinition:
    function: Callable[..., Any]
    name: str
    timeout: float | None = None
    """Seconds of running, steps included. With None, only each stretch of code between steps is bounded."""
    retry: Retry = field(default_factory=Retry)
    expires: Duration | Moment | None = None
    limits: tuple[Limit, ...] = ()
    """Its own concurrency and rate are one of them."""
    on_failure: Literal["continue", "pause"] = "continue"
    webhook: str | None = None
    priority: Priority | None = None
    tenant_by: str | None = None
    on: str | None = None
    isolated: bool = False
    carried_secrets: tuple[tuple[str, ...], ...] = ()
    """For one of inturn's own jobs: the secrets in its arguments that only the app's annotations tell of."""

    @cached_property
    def in_thread(self) -> bool:
        return not inspect.iscoroutinefunction(self.function)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """Of the arguments that its limits, its tag and its tenant go by."""
        paths = [*(limit.by for limit in self.limits), *paths_in(self.on)]
        if self.tenant_by not in (None, "key"):
            paths.append(self.tenant_by)
        return defaults_of(parameters_of(self.function), paths) if paths else {}

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(self.function, self.name)

    @cached_property
    def result(self) -> TypedResult:
        return TypedResult(self.function, self.name)
