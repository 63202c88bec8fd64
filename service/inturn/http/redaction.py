"""Keeping the secrets that URLs carry out of access logs and traces."""

import logging
import re
from collections.abc import MutableMapping
from typing import Any

_SECRETS = re.compile(r"(/hooks/+[^/?]+/)[^?]+|([?&]signature=)[^&]+")


def hide_secrets_from_access_log() -> None:
    """For when the API is mounted in an app that uvicorn serves with its access log on."""
    logging.getLogger("uvicorn.access").addFilter(_redact)


def carries_secret(scope: MutableMapping[str, Any]) -> bool:
    return "/hooks/" in scope["path"] or b"signature=" in scope.get("query_string", b"")


def _redact(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(_SECRETS.sub(r"\1\2***", each) if isinstance(each, str) else each for each in record.args)
    return True
