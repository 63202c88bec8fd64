"""A schedule, a campaign and a rollout, as the app describes them."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, get_args, get_origin

from inturn.app.audience import Amount, Codec, Firing
from inturn.app.codecs import _is_context, parameters_of, resolved, signature_of
from inturn.app.definitions import JobDefinition
from inturn.app.limits import check_argument
from inturn.app.retry import Retry
from inturn.wire.cron import Cron
from inturn.wire.permits import Limit
from inturn.wire.recurring import CampaignKind
from inturn.wire.times import Duration, Moment


@dataclass(eq=False)
class ScheduleDefinition:
    name: str
    job: str | Callable[..., Any]
    cron: Cron
    key: str
    args: dict[str, Any]
    expires: int | None


@dataclass(eq=False, kw_only=True)
class Paged:
    """What campaigns and rollouts share."""

    kind: ClassVar[CampaignKind]
    name: str
    source: Callable[..., Any]
    source_retry: Retry
    count: Callable[..., Any] | None
    cron: Cron | None
    timezone: str
    page_size: int
    concurrency: int
    expires: Duration | Moment | None
    abort_above: Amount | None

    def __post_init__(self) -> None:
        if not callable(self.source) or not (_takes(self.source, 3) or _takes(self.source, 2)):
            raise TypeError(f'The source of "{self.name}" must be a function of (cursor, size, firing).')
        if inspect.isgeneratorfunction(self.source) or inspect.isasyncgenfunction(self.source):
            raise TypeError(f'The source of "{self.name}" is a generator. Return Page(items, next=cursor) instead.')
        if self.count is not None and not (callable(self.count) and (_takes(self.count, 1) or _takes(self.count, 0))):
            raise TypeError(f'count= of "{self.name}" must be a function of (firing), or of nothing.')
        self.source_takes_firing = _takes(self.source, 3)
        self.count_takes_firing = self.count is not None and _takes(self.count, 1)

    @cached_property
    def cursors(self) -> Codec:
        return Codec(self.source, parameters_of(self.source)[0], "The cursor", public=True)

    def check(self) -> None:
        _ = self.cursors


@dataclass(eq=False, kw_only=True)
class CampaignDefinition(Paged):
    kind = "campaign"
    handler: Callable[..., Any]
    timeout: float
    retry: Retry
    rate: float | None
    at_most_once: bool
    limits: tuple[Limit, ...] = ()
    batch: int | None = None
    """The most items in a call, if the handler takes a list."""

    @cached_property
    def in_thread(self) -> bool:
        return not inspect.iscoroutinefunction(self.handler)

    @cached_property
    def parameters(self) -> dict[str, inspect.Parameter]:
        """The handler's, by what each is given: "item", and perhaps "context" and "firing"."""
        found: dict[str, inspect.Parameter] = {}
        parameters = parameters_of(self.handler)
        for parameter in parameters:
            if parameter.name == "firing" or resolved(self.handler, parameter.annotation) is Firing:
                role = "firing"
            else:
                role = "context" if len(parameters) > 1 and _is_context(self.handler, parameter) else "item"
            if role in found and parameter.default is not parameter.empty:
                continue
            if role in found or parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f'Campaign "{self.name}" cannot fill "{parameter}". It gives one item, ctx and firing.')
            found[role] = parameter
        if "item" not in found:
            raise TypeError(f'The handler of campaign "{self.name}" needs a parameter for the item.')
        return found

    @cached_property
    def items(self) -> Codec:
        parameter = self.parameters["item"]
        if self.batch:
            annotation = resolved(self.handler, parameter.annotation)
            if (get_origin(annotation) or annotation) not in (list, Sequence, Collection, Iterable, Any):
                raise TypeError(f'Campaign "{self.name}" has batch=, so "{parameter}" must be a list of items.')
            parameter = parameter.replace(annotation=next(iter(get_args(annotation)), Any))
        return Codec(self.handler, parameter, "An item")

    def check(self) -> None:
        super().check()
        _ = self.items
        names = [each.name for role, each in self.parameters.items() if role != "item" or not self.batch]
        for limit in self.limits:
            who = f'The handler of campaign "{self.name}"' + (", apart from its list," if self.batch else "")
            check_argument(limit.by, names, who, f'the limit "{limit.name}"')


@dataclass(eq=False, kw_only=True)
class RolloutDefinition(Paged):
    kind = "rollout"
    job: JobDefinition
    key: Callable[[Any], str | int]
    args: Mapping[str, Any] | Callable[[Any], Mapping[str, Any]]
    waves: list[Amount]

    def wave_ends(self, total: int) -> list[int]:
        """How many devices each wave brings the rollout to, but for the last wave, which takes the rest."""
        return sorted({end for wave in self.waves if (end := wave.rounded_up(total)) < total} - {0})


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        signature_of(function).bind(*[None] * count)
    except TypeError:
        return False
    return True
