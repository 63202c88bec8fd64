"""The record of what operators do through the API."""

from typing import Any
from urllib.parse import unquote

import structlog
from fastapi import Request

from inturn.http.auth import TOKEN
from inturn.http.bodies import ORDER

log = structlog.get_logger()

_MOST_REFS = 100


def record_action(request: Request, action: str, status: int) -> None:
    """Called once for each call that changes something, submits and callbacks aside, also if it was refused."""
    details: dict[str, Any] = dict(request.query_params)
    if order := request.scope.get(ORDER):
        details |= order.model_dump(mode="json", exclude_unset=True, exclude={"args", "refs"})
        # The values of arguments may be secrets.
        if args := getattr(order, "args", None):
            details["args"] = sorted(args)
        if refs := getattr(order, "refs", None):
            details |= {"refs": sorted(refs)[:_MOST_REFS], "ref_count": len(refs)}
    details |= {name: unquote(value) for name, value in request.path_params.items()}
    name = request.scope[TOKEN].name or "INTURN_TOKEN"
    log.info("operator_action", token=name, action=action, status=status, details=details)
