"""Secrets that are kept in environment variables. Errors name the variable, and never what it holds."""

import os
import re
from base64 import b64decode

from inturn.wire.errors import InturnError

# Added to a variable's name, it holds the outgoing secret during a rotation.
PREVIOUS = "_PREVIOUS"

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# Slack's and WeChat's secrets are letters and digits that can pass for a name.
_SECRET = re.compile(r"whsec_.*|(?=.*[a-z])[A-Za-z0-9]{32,}")


def checked_variable(given: str, option: str = "secret_env") -> str:
    if not isinstance(given, str) or not _VARIABLE.fullmatch(given) or _SECRET.fullmatch(given):
        raise ValueError(f"{option} takes the name of one environment variable, not the secret itself.")
    return given


def read_secret(variable: str, owner: str) -> str:
    if not (secret := os.environ.get(variable, "").strip()):
        raise InturnError(f"{owner} needs its secret in the environment variable {variable}, which is not set.")
    return secret


def read_secrets(variable: str, owner: str) -> list[str]:
    """The current secret, and the previous one if that is set."""
    previous = os.environ.get(variable + PREVIOUS, "").strip()
    return [read_secret(variable, owner), *filter(None, [previous])]


def webhook_key(secret: str, variable: str) -> bytes:
    """The key in a secret of Standard Webhooks."""
    text = secret.removeprefix("whsec_").rstrip("=")
    try:
        key = b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise InturnError(
            f'{variable} must hold "whsec_" and a key in base64. Make one with: echo "whsec_$(openssl rand -base64 32)"'
        )
    return key
