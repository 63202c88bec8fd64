"""An answer as its caller may see it: with no secrets, and with no payloads unless the token has that right."""

from functools import cache
from typing import Any, get_args

from pydantic import BaseModel

from inturn.app.app import App
from inturn.client.dead_letters import DeadLetter
from inturn.http.tokens import Token
from inturn.wire.masking import hide_arguments, hide_in_body
from inturn.wire.permits import HELD_BY
from inturn.wire.status import ChildrenStatus, JobStatus, KeyStatus, Labelled

HIDDEN = '(hidden: the token lacks the right "payloads")'
# Text that users' code wrote. A field that can hold any JSON counts as a payload too.
_TEXTS = {"body", "error", "problem", "progress", "traceback"}
_PLAIN = frozenset((str, int, float, bool))


def as_shown(answer: Any, token: Token, app: App) -> Any:
    if isinstance(answer, list):
        return [as_shown(each, token, app) for each in answer]
    if isinstance(answer, dict):
        return {name: as_shown(each, token, app) for name, each in answer.items()}
    if not isinstance(answer, BaseModel):
        return answer
    payloads = _payloads_of(type(answer))
    changes = {
        name: as_shown(value, token, app)
        for name, value in vars(answer).items()
        if value and type(value) not in _PLAIN and name not in payloads
    }
    if "payloads" not in token.rights:
        changes |= {name: _blank(answer, name) for name in payloads}
    elif (job := app.jobs.get(getattr(answer, "job", None) or "")) and (secrets := job.arguments.secrets):
        # No worker has marked the secrets of a schedule's arguments, or of a letter that the broker wrote.
        if isinstance(answer, DeadLetter):
            changes["body"] = hide_in_body(answer.body.encode(), secrets).decode()
        elif args := getattr(answer, "args", None):
            changes["args"] = hide_arguments(args, secrets)
    if token.key_prefix:
        changes |= _without_other_keys(answer, token.key_prefix)
    return answer.model_copy(update=changes) if changes else answer


def _without_other_keys(model: BaseModel, prefix: str) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if isinstance(model, Labelled) and model.parent and not model.parent.key.startswith(prefix):
        changes["parent"] = None
    if isinstance(model, ChildrenStatus):
        changes["waiting_for"] = [child for child in model.waiting_for if child.key.startswith(prefix)]
    if isinstance(model, JobStatus | KeyStatus) and model.reason:
        changes["reason"] = model.reason.partition(HELD_BY)[0]
    return changes


@cache
def _payloads_of(model: type[BaseModel]) -> frozenset[str]:
    texts = _TEXTS | {"reason"} if issubclass(model, DeadLetter) else _TEXTS
    return frozenset(name for name, field in model.model_fields.items() if name in texts or _is_open(field.annotation))


def _is_open(annotation: Any) -> bool:
    return annotation in (Any, object, dict, list) or any(map(_is_open, get_args(annotation)))


def _blank(model: BaseModel, name: str) -> Any:
    field = type(model).model_fields[name]
    if not _is_open(field.annotation):
        return getattr(model, name) and HIDDEN
    return None if field.is_required() else field.get_default(call_default_factory=True)
