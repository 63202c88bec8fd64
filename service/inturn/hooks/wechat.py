"""WeChat's message push: its handshake, its signatures and its encrypted mode."""

import os
import re
from base64 import b64decode, b64encode
from functools import partial
from hashlib import blake2b, sha1
from typing import TYPE_CHECKING, Any, NamedTuple

from inturn.hooks.actions import Reply
from inturn.hooks.payloads import Content
from inturn.hooks.request import Request
from inturn.hooks.secrets import checked_variable, read_secrets
from inturn.hooks.verifiers import Unverified, Verified, Verifier, text_of
from inturn.wire.envelope import JSON
from inturn.wire.errors import InturnError
from inturn.wire.times import Duration

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers import Cipher

# A plaintext is random bytes, the message's length, the message and the account's id, padded as in PKCS #7.
_RANDOM_BYTES, _LENGTH_BYTES, _PADDED_TO = 16, 4, 32
_XML = "application/xml"


class _Decrypted(NamedTuple):
    message: bytes
    app_id: bytes
    key: bytes


class WeChat(Verifier):
    """For official accounts, mini programs and WeCom. The secret is the Token of the server's settings.

    Args:
        aes_key_env: The variable with the EncodingAESKey. With it, only encrypted messages are accepted.
            Without it, the signature does not cover the message.
        app_id: Refuse encrypted messages that are meant for another account.
    """

    # Anything else that is not a message makes WeChat tell the user that the account is out of order.
    reply = "success"

    def __init__(
        self, *, secret_env: str, aes_key_env: str | None = None, app_id: str | None = None, tolerance: Duration = "5m"
    ) -> None:
        super().__init__(secret_env=secret_env, tolerance=tolerance)
        if app_id and not aes_key_env:
            raise ValueError("Only an encrypted message names its account, so app_id= needs aes_key_env=.")
        self._aes_key_env = aes_key_env and checked_variable(aes_key_env, "aes_key_env")
        self._app_id = app_id

    def check(self) -> None:
        super().check()
        for key in self._aes_keys():
            _cipher(key)

    def verify(self, request: Request, now: int) -> Verified | Reply:
        query, request = request.query, request.signed()
        if request.method == "GET":
            echo = _parameter(request, "echostr")
            # Only WeCom encrypts its handshake.
            if "msg_signature" in query and self._aes_key_env:
                self._require_signed(request, "msg_signature", now, echo)
                return Reply(self._decrypt(echo).message)
            self._require_signed(request, "signature", now)
            return Reply(echo.encode(errors="replace"))
        if not self._aes_key_env:
            self._require_signed(request, "signature", now)
            if text_of(request, "Encrypt") and not text_of(request, "MsgType"):
                raise Unverified("The message is encrypted. Give the WeChat verifier aes_key_env=.")
            return Verified(request, _id_of(request))
        if "msg_signature" not in query or not (encrypted := text_of(request, "Encrypt")):
            raise Unverified("The message is not encrypted. Choose the safe mode in the account's server settings.")
        token = self._require_signed(request, "msg_signature", now, encrypted)
        decrypted = self._decrypt(encrypted)
        is_json = decrypted.message.lstrip().startswith(b"{")
        request = request.signed(Content(decrypted.message, JSON if is_json else _XML))
        return Verified(request, _id_of(request), partial(_encrypted_reply, decrypted, token, now, is_json))

    def _require_signed(self, request: Request, parameter: str, now: int, *content: str) -> bytes:
        """Returns the token that it was signed with."""
        signature, timestamp, nonce = (_parameter(request, name) for name in (parameter, "timestamp", "nonce"))
        token = self.require_signature([signature], lambda token: _signature(token, timestamp, nonce, *content))
        self.require_fresh(timestamp, now)
        return token

    def _aes_keys(self) -> list[bytes]:
        texts = read_secrets(self._aes_key_env, "The WeChat verifier") if self._aes_key_env else []
        if not all(re.fullmatch(r"[A-Za-z0-9+/]{43}", text) for text in texts):
            raise InturnError(f"{self._aes_key_env} must hold the EncodingAESKey, which has 43 characters.")
        return [b64decode(f"{text}=") for text in texts]

    def _decrypt(self, encrypted: str) -> _Decrypted:
        for key in self._aes_keys():
            if decrypted := _decrypt(key, encrypted):
                if self._app_id and decrypted.app_id != self._app_id.encode():
                    raise Unverified("The message is for another account than app_id= names.")
                return decrypted
        raise Unverified("The message cannot be decrypted. The EncodingAESKey differs from the account's.")


def _parameter(request: Request, name: str) -> str:
    if not (value := request.query.get(name)):
        raise Unverified(f'The query has no "{name}".')
    return value


def _signature(token: bytes, *parts: str) -> str:
    return sha1(b"".join(sorted([token, *(part.encode(errors="replace") for part in parts)]))).hexdigest()


def _id_of(request: Request) -> str:
    # Two users' messages can share a MsgId. An event has none, and one user can cause two events in a second.
    names = [text_of(request, name) for name in ("MsgId", "FromUserName", "CreateTime")]
    return blake2b(ascii(names).encode() if names[0] else request.body, digest_size=16).hexdigest()


def _cipher(key: bytes) -> "Cipher[Any]":
    try:
        from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
    except ImportError:
        raise InturnError('WeChat\'s encrypted mode needs a further package: pip install "inturn[wechat]"') from None
    return Cipher(algorithms.AES(key), modes.CBC(key[:16]))


def _decrypt(key: bytes, encrypted: str) -> _Decrypted | None:
    decryptor = _cipher(key).decryptor()
    try:
        padded = decryptor.update(b64decode(encrypted)) + decryptor.finalize()
    except ValueError:
        return None
    padding, start = int.from_bytes(padded[-1:]), _RANDOM_BYTES + _LENGTH_BYTES
    end = start + int.from_bytes(padded[_RANDOM_BYTES:start])
    if not 0 < padding <= _PADDED_TO or end > len(padded) - padding:
        return None
    return _Decrypted(padded[start:end], padded[end:-padding], key)


def _encrypted_reply(answered: _Decrypted, token: bytes, now: int, is_json: bool, reply: Reply) -> Reply:
    if reply.body in (b"", b"success") or reply.status != 200:
        return reply
    plain = os.urandom(_RANDOM_BYTES) + len(reply.body).to_bytes(_LENGTH_BYTES) + reply.body + answered.app_id
    padding, encryptor = _PADDED_TO - len(plain) % _PADDED_TO, _cipher(answered.key).encryptor()
    encrypted = b64encode(encryptor.update(plain + bytes([padding]) * padding) + encryptor.finalize()).decode()
    timestamp, nonce = now // 1000, str(int.from_bytes(os.urandom(4)))
    signature = _signature(token, str(timestamp), nonce, encrypted)
    fields = {"Encrypt": encrypted, "MsgSignature": signature, "TimeStamp": timestamp, "Nonce": nonce}
    if is_json:
        return Reply(fields, headers=reply.headers)
    elements = "".join(
        f"<{name}>{value if type(value) is int else f'<![CDATA[{value}]]>'}</{name}>" for name, value in fields.items()
    )
    return Reply(f"<xml>{elements}</xml>", content_type=_XML, headers=reply.headers)
