"""A job's labels, which are what it was submitted with, as status, outcomes and the archive show them.

Labels that outlive the job's body are kept as JSON in the shape of a body, so one function reads both.
"""

from collections.abc import Collection
from typing import Any

import orjson
from pydantic_core import from_json, to_json

from inturn.wire.masking import SecretPath, hide_arguments, hide_urls_within, may_need_masking
from inturn.wire.values.packing import MASK, TYPES

# The most bytes of arguments, as JSON: in a list, and for one job.
LISTED_ARGS = 1_000
WHOLE_ARGS = 64_000

_OMITTED_NAMES = 10
_NAME_CHARS = 50
# The labels that are copied from a body, and from labels that were kept. Only the latter have "args_count".
_GIVEN = ("submitter",)
_KEPT = (*_GIVEN, "priority", "tenant", "parent", "args_count")

Labels = dict[str, Any]


def read_labels(body: str, secrets: Collection[SecretPath] | None, room: int) -> Labels:
    """With secrets masked, and without the arguments that do not fit.

    Args:
        secrets: None if no worker knows the job, so that any argument may be one.
    """
    try:
        fields = from_json(body.removeprefix("\ufeff"))
    except ValueError:
        return {}
    if not isinstance(fields, dict):
        return {}
    if fields.get("args_count", 0) is None:
        # They were kept of a job whose body was not at hand.
        return fields
    args = fields.get("args")
    args, omitted = args if isinstance(args, dict) else {}, fields.get("omitted_args") or []
    labels: Labels = {"args_count": len(args) - (TYPES in args)}
    for name in _KEPT if "args_count" in fields else _GIVEN:
        if fields.get(name):
            labels[name] = fields[name]
    if len(body) > room:
        args, too_long = _those_that_fit(args, room)
        omitted = [*omitted, *too_long][:_OMITTED_NAMES]
    if omitted:
        labels["omitted_args"] = omitted
    may_hide = may_need_masking(body)
    if secrets is None and "args_count" not in fields:
        args = {name: MASK for name in args if name != TYPES}
    elif secrets or may_hide:
        args = hide_arguments(args, secrets or ())
    labels["args"] = args
    if isinstance(meta := fields.get("meta"), dict) and meta:
        labels["meta"] = hide_urls_within(meta) if may_hide else meta
    return labels


def write_labels(labels: Any) -> str:
    """Or any other value to show, which may hold a number that orjson refuses."""
    return to_json(labels, inf_nan_mode="strings").decode()


def for_orjson(labels: Labels) -> Labels:
    """It would refuse a whole number beyond 64 bits."""
    for name in ("args", "meta"):
        if labels.get(name):
            labels[name] = orjson.Fragment(to_json(labels[name], inf_nan_mode="strings"))
    return labels


def _those_that_fit(args: dict[str, Any], room: int) -> tuple[dict[str, Any], list[str]]:
    kept, omitted = {}, []
    for name, value in args.items():
        if name == TYPES:
            kept[name] = value
        elif (size := len(name) + (len(value) if type(value) is str and len(value) > room else _size(value))) <= room:
            kept[name], room = value, room - size
        else:
            omitted.append(name[:_NAME_CHARS])
    return kept, omitted


def _size(value: Any) -> int:
    return len(to_json(value)) + len('"":,')
