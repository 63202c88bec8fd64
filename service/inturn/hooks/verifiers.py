"""Checking that a hook's call comes from its provider."""

import hmac
import re
from abc import ABC, abstractmethod
from base64 import b64encode
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from inturn.hooks.actions import Reply
from inturn.hooks.payloads import Content
from inturn.hooks.request import Request
from inturn.hooks.secrets import checked_variable, read_secrets, webhook_key
from inturn.wire.envelope import JSON
from inturn.wire.errors import InturnError, InvalidRequest
from inturn.wire.times import Duration, format_duration, to_millis


class Unverified(InturnError):
    """The call is not shown to come from the provider. Its caller is told why, with status 401."""


@dataclass(frozen=True)
class Verified:
    """A call that comes from the provider.

    Args:
        request: What the hook's function is given.
        id: The same each time the provider sends this event.
        wrap_reply: Puts the function's reply in the form that the provider wants.
    """

    request: Request
    id: str | None = None
    wrap_reply: Callable[[Reply], Reply] = lambda reply: reply


class Verifier(ABC):
    """How one provider signs its calls.

    Args:
        secret_env: The variable with the secret. During a rotation, that name with _PREVIOUS holds the old one.
        tolerance: How far a signed timestamp may be from now.
    """

    reply = "SUCCESS"
    """What the provider is told if the hook says nothing else."""

    def __init__(self, *, secret_env: str, tolerance: Duration = "5m") -> None:
        self.secret_env = checked_variable(secret_env)
        self._tolerance = to_millis(tolerance)

    @abstractmethod
    def verify(self, request: Request, now: int) -> Verified | Reply:
        """A Reply answers a handshake, and nothing else happens. `now` is in milliseconds. Raises Unverified."""

    def check(self) -> None:
        """Raise if a secret is missing or malformed. The API calls it at start."""
        self.secret_keys()

    def secret_keys(self) -> list[bytes]:
        return [secret.encode() for secret in read_secrets(self.secret_env, f"The {type(self).__name__} verifier")]

    def require_signature(self, given: Iterable[str], sign: Callable[[bytes], str]) -> bytes:
        """The key with which `sign` makes one of the signatures."""
        offered = [signature.strip().encode(errors="replace") for signature in given]
        for key in self.secret_keys():
            expected = sign(key).encode()
            if any(hmac.compare_digest(signature, expected) for signature in offered):
                return key
        raise Unverified("The signature is wrong. The secrets differ, or something on the way changed the body.")

    def require_fresh(self, timestamp: str, now: int) -> None:
        if not re.fullmatch(r"[0-9]{1,12}", timestamp):
            raise Unverified("The timestamp is not a whole number of seconds.")
        if abs(int(timestamp) - now // 1000) * 1000 > self._tolerance:
            raise Unverified(f"The timestamp is more than {format_duration(self._tolerance)} from this API's clock.")


class Slack(Verifier):
    """Events, slash commands and interactions. The secret is the app's signing secret."""

    # Slack shows any text to the user who typed a command.
    reply = ""

    def verify(self, request: Request, now: int) -> Verified | Reply:
        # Slack does not always sign its check of a command's certificate. The answer tells and does nothing.
        if b"ssl_check=1" in request.body.split(b"&"):
            return Reply()
        signature, timestamp = _header(request, "X-Slack-Signature"), _header(request, "X-Slack-Request-Timestamp")
        signed = _joined(":", "v0", timestamp) + request.body
        self.require_signature([signature], lambda key: f"v0={hmac.digest(key, signed, 'sha256').hex()}")
        self.require_fresh(timestamp, now)
        request = request.signed()
        if text_of(request, "type") == "url_verification":
            return Reply(text_of(request, "challenge") or "")
        return Verified(request, text_of(request, "event_id"))


class Stripe(Verifier):
    """The secret is the endpoint's, which starts with whsec_."""

    def verify(self, request: Request, now: int) -> Verified | Reply:
        parts = [part.strip().partition("=") for part in _header(request, "Stripe-Signature").split(",")]
        timestamp = next((value for name, _, value in parts if name == "t"), "")
        signed = _joined(".", timestamp) + request.body
        signatures = [value for name, _, value in parts if name == "v1"]
        self.require_signature(signatures, lambda key: hmac.digest(key, signed, "sha256").hex())
        self.require_fresh(timestamp, now)
        request = request.signed()
        return Verified(request, text_of(request, "id"))


class GitHub(Verifier):
    """GitHub signs no timestamp. Either of its content types reaches the function as JSON."""

    def __init__(self, *, secret_env: str) -> None:
        super().__init__(secret_env=secret_env)

    def verify(self, request: Request, now: int) -> Verified | Reply:
        signature, body = _header(request, "X-Hub-Signature-256"), request.body
        self.require_signature([signature], lambda key: f"sha256={hmac.digest(key, body, 'sha256').hex()}")
        if request.headers.get("X-GitHub-Event") == "ping":
            return Reply("pong")
        request = request.signed()
        if body.startswith(b"payload="):
            request = request.signed(Content(request.payload.name("payload").encode(), JSON))
        return Verified(request, request.headers.get("X-GitHub-Delivery"))


class StandardWebhooks(Verifier):
    """For every sender that follows Standard Webhooks with a whsec_ secret, such as Svix and inturn itself."""

    def secret_keys(self) -> list[bytes]:
        return [webhook_key(secret.decode(), self.secret_env) for secret in super().secret_keys()]

    def verify(self, request: Request, now: int) -> Verified | Reply:
        prefix = "svix" if "svix-id" in request.headers and "webhook-id" not in request.headers else "webhook"
        event, timestamp, signatures = (_header(request, f"{prefix}-{it}") for it in ("id", "timestamp", "signature"))
        signed = _joined(".", event, timestamp) + request.body
        self.require_signature(signatures.split(), lambda key: f"v1,{_base64(hmac.digest(key, signed, 'sha256'))}")
        self.require_fresh(timestamp, now)
        return Verified(request.signed(), event)


class Hmac(Verifier):
    """An HMAC of the body, in a header.

    Args:
        prefix: What comes before the signature. "sha256=", or the like for another algorithm, is always allowed.
        encoding: The signature's. By default either.
        timestamp_header: Holds epoch seconds. What is signed is then that, a dot and the body.
        id_header: Holds the event's id.
    """

    def __init__(
        self,
        *,
        secret_env: str,
        header: str = "X-Signature",
        algorithm: Literal["sha1", "sha256", "sha384", "sha512"] = "sha256",
        encoding: Literal["hex", "base64"] | None = None,
        prefix: str = "",
        timestamp_header: str | None = None,
        id_header: str | None = None,
        tolerance: Duration = "5m",
    ) -> None:
        super().__init__(secret_env=secret_env, tolerance=tolerance)
        if algorithm not in ("sha1", "sha256", "sha384", "sha512"):
            raise ValueError(f'algorithm is "sha1", "sha256", "sha384" or "sha512", not {algorithm!r}.')
        if encoding not in ("hex", "base64", None):
            raise ValueError(f'encoding is "hex" or "base64", not {encoding!r}.')
        self._header, self._algorithm, self._encoding, self._prefix = header, algorithm, encoding, prefix
        self._timestamp_header, self._id_header = timestamp_header, id_header

    def verify(self, request: Request, now: int) -> Verified | Reply:
        signature = _header(request, self._header).removeprefix(self._prefix).removeprefix(f"{self._algorithm}=")
        timestamp = self._timestamp_header and _header(request, self._timestamp_header)
        signed = (_joined(".", timestamp) if timestamp else b"") + request.body
        if self._encoding == "hex" or (not self._encoding and re.fullmatch(r"[0-9a-fA-F]+", signature)):
            self.require_signature([signature.lower()], lambda key: hmac.digest(key, signed, self._algorithm).hex())
        else:
            self.require_signature([signature], lambda key: _base64(hmac.digest(key, signed, self._algorithm)))
        if timestamp:
            self.require_fresh(timestamp, now)
        return Verified(request.signed(), request.headers.get(self._id_header) if self._id_header else None)


def text_of(request: Request, path: str) -> str | None:
    """None also if the body cannot be read. What that means is for the hook's function to say."""
    with suppress(InvalidRequest):
        if type(value := request.field(path)) in (str, int):
            return str(value)
    return None


def _header(request: Request, name: str) -> str:
    if not (value := request.headers.get(name, "").strip()):
        raise Unverified(f"The header {name} is missing.")
    return value


def _joined(separator: str, *parts: str) -> bytes:
    return "".join(part + separator for part in parts).encode(errors="replace")


def _base64(digest: bytes) -> str:
    return b64encode(digest).decode()
