"""The rights that each route needs. A route that is not named here is open only to a token that may do everything."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from fastapi import Request

from inturn.http.auth import NEEDS_SIGNATURE, TOKEN
from inturn.http.problems import HttpError
from inturn.http.tokens import Right, Token


def _each(routes: str, *rights: Right) -> dict[str, tuple[Right, ...]]:
    return dict.fromkeys(routes.split(), rights)


# By the name of the route's function.
NEEDS = {
    **_each("show_token"),
    **_each("submit_jobs", "submit"),
    **_each("signal_job deliver_callback", "signal"),
    **_each("wait_for_callback", "signal", "payloads"),
    **_each("find_jobs key_status job_status list_dead_letters show_dead_letter", "read"),
    **_each("overview list_limits count_tenants list_workers list_partitions backlog doctor", "read"),
    **_each("list_schedules schedule_status list_campaigns campaign_status list_instances campaign_failures", "read"),
    **_each("list_stuck_keys search_history show_archived_job search_actions", "read"),
    **_each("campaign_failures_csv", "read", "payloads"),
    **_each("pause_app resume_app pause_key resume_key cancel_job cancel_jobs retry_job", "operate"),
    **_each("retry_dead_letters drop_dead_letters retry_dead_letter drop_dead_letter", "operate"),
    **_each("put_schedule delete_schedule pause_schedule resume_schedule", "operate"),
    **_each("run_campaign pause_campaign resume_campaign cancel_campaign", "operate"),
}


class Forbidden(HttpError):
    def __init__(self, token: Token, why: str) -> None:
        super().__init__(403, f'The token "{token.name}" {why}')


def require(token: Token, right: Right, purpose: str = "this call") -> None:
    if right not in token.rights:
        raise Forbidden(token, f'lacks the right "{right}", which {purpose} needs.')


def check_route(request: Request, route: str) -> None:
    if NEEDS_SIGNATURE in request.scope and route == "deliver_callback":
        return
    token: Token = request.scope[TOKEN]
    if route not in NEEDS:
        if not token.is_unlimited:
            raise Forbidden(token, "is limited, and this call needs a token that may do everything.")
        return
    for right in NEEDS[route]:
        require(token, right)
    if token.key_prefix and NEEDS[route]:
        if "key" not in request.path_params:
            raise Forbidden(token, f'reaches only keys that start with "{token.key_prefix}", and this call names none.')
        _check_key(token, unquote(request.path_params["key"]))
    if "meta" in request.query_params:
        require(token, "payloads", "a search in meta")
    if "reason" in request.query_params:
        require(token, "payloads", "a search in errors")


def check_search(request: Request, searched: object, purpose: str) -> None:
    """For a filter in a body. The count of its matches would let a guess at a payload be tested."""
    if searched:
        require(request.scope[TOKEN], "payloads", purpose)


def check_submission(token: Token, key: str, fields: Mapping[str, Any]) -> None:
    """For fields that have passed every other check."""
    job = fields["job"]
    if token.key_prefix:
        _check_key(token, key)
    if token.jobs is not None and job not in token.jobs:
        raise Forbidden(token, f'may not submit "{job}". It may submit: {", ".join(token.jobs) or "nothing"}.')
    if fields.get("urgent"):
        require(token, "operate", '"urgent"')


def _check_key(token: Token, key: str) -> None:
    if not key.startswith(token.key_prefix or ""):
        raise Forbidden(token, f'reaches only keys that start with "{token.key_prefix}", and not "{key[:255]}".')
