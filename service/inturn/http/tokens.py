"""Who may call the API: INTURN_TOKEN, and the named tokens of INTURN_TOKENS_FILE."""

import os
import re
import tomllib
from hashlib import sha256
from pathlib import Path
from time import monotonic
from typing import Annotated, Any, Literal, Self, get_args

import structlog
from pydantic import BaseModel, BeforeValidator, Field, StringConstraints, model_validator

from inturn.wire import fields
from inturn.wire.errors import InturnError, InvalidRequest

log = structlog.get_logger()

Right = Literal["read", "payloads", "submit", "signal", "operate"]
ALL_RIGHTS: tuple[Right, ...] = get_args(Right)

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.@-]{0,62}")
_LOOK_SECONDS = 1.0

_Digest = Annotated[str, StringConstraints(strip_whitespace=True, to_lower=True, pattern=r"^\s*[0-9a-fA-F]{64}\s*$")]
_OneOrMany = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


class Token(BaseModel, frozen=True):
    """What a caller may do."""

    name: str | None = Field(description="Null for INTURN_TOKEN.")
    rights: tuple[Right, ...]
    jobs: tuple[str, ...] | None = Field(default=None, description="The only jobs that it may submit.")
    key_prefix: str | None = Field(default=None, description="It reaches only the keys that start with this.")

    @property
    def is_unlimited(self) -> bool:
        return set(self.rights) == set(ALL_RIGHTS) and self.jobs is None and self.key_prefix is None


class _Entry(fields.Request):
    sha256: Annotated[tuple[_Digest, ...], _OneOrMany]
    rights: Annotated[tuple[Right, ...], _OneOrMany]
    jobs: Annotated[tuple[str, ...], _OneOrMany] | None = None
    key_prefix: str | None = Field(default=None, min_length=1)

    @model_validator(mode="after")
    def _has_limits_that_hold(self) -> Self:
        if self.jobs is not None and "operate" in self.rights:
            raise ValueError('"jobs" cannot limit a token that may operate, which can retry and schedule any job')
        return self


class Tokens:
    """A change to the file counts within a second."""

    def __init__(self, given: str | None, path: str | Path | None) -> None:
        path = path or os.environ.get("INTURN_TOKENS_FILE")
        self._path = Path(path) if path else None
        self._unnamed = _unnamed_tokens(given)
        if not (self._unnamed or self._path):
            raise InturnError(
                "The API needs a token. Set INTURN_TOKEN, for example to the output of `openssl rand -hex 24`, "
                "or INTURN_TOKENS_FILE."
            )
        self._text = _read(self._path) if self._path else ""
        self._by_digest = self._unnamed | _named_tokens(self._text, self._path)
        self._looked = monotonic()
        self._problem: str | None = None

    def find(self, secret: bytes) -> Token | None:
        if self._path and monotonic() - self._looked > _LOOK_SECONDS:
            self._reload(self._path)
        # The time that a look-up takes can tell something about a digest, but nothing about a token.
        return self._by_digest.get(sha256(secret).digest()) if secret else None

    def _reload(self, path: Path) -> None:
        self._looked = monotonic()
        try:
            # A file that is written in place is empty for a moment. One with only a comment revokes every token.
            if (text := _read(path)) and text != self._text:
                self._by_digest, self._text = self._unnamed | _named_tokens(text, path), text
                log.info("tokens_reloaded", file=str(path))
            elif self._text and not text:
                raise InturnError(f'The tokens file "{path}" is empty. To revoke every token, leave a comment in it.')
        except InturnError as error:
            if self._problem != str(error):
                log.error("tokens_not_reloaded", error=f"{error} The tokens that it had before still count.")
            self._problem = str(error)
        else:
            self._problem = None


def _unnamed_tokens(given: str | None) -> dict[bytes, Token]:
    secrets = [given] if given else [os.environ.get(name, "") for name in ("INTURN_TOKEN", "INTURN_TOKEN_PREVIOUS")]
    secrets = [secret.strip() for secret in secrets if secret.strip()]
    if not all(secret.isascii() and secret.isprintable() for secret in secrets):
        raise InturnError("The API's token travels in a header, so it must be printable ASCII.")
    return {sha256(secret.encode()).digest(): Token(name=None, rights=ALL_RIGHTS) for secret in secrets}


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise InturnError(f'The tokens file "{path}" cannot be read: {error}.') from None


def _named_tokens(text: str, path: Path | None) -> dict[bytes, Token]:
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InturnError(f'The tokens file "{path}" is not valid TOML: {error}.') from None
    tokens: dict[bytes, Token] = {}
    for name, table in tables.items():
        try:
            entry = _read_entry(name, table)
            token = Token(name=name, rights=entry.rights, jobs=entry.jobs, key_prefix=entry.key_prefix)
            for digest in map(bytes.fromhex, entry.sha256):
                if (owner := tokens.setdefault(digest, token)) is not token:
                    raise InvalidRequest(f'"{owner.name}" has the same sha256. Give each name a token of its own.')
        except InvalidRequest as error:
            raise InturnError(f'Token "{name[:100]}" in "{path}": {error}') from None
    return tokens


def _read_entry(name: str, table: Any) -> _Entry:
    if not _NAME.fullmatch(name):
        raise InvalidRequest('A name is up to 63 letters, digits and "_.@-".')
    if not isinstance(table, dict):
        raise InvalidRequest('Each token is a table, such as [billing], with "sha256" and "rights" below it.')
    return fields.validated(_Entry, table)
