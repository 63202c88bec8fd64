"""What every request passes first: the token, its trace, and the slashes in its path."""

from urllib.parse import unquote_to_bytes

from starlette.types import ASGIApp, Receive, Scope, Send

from inturn.http.problems import problem
from inturn.http.tokens import Tokens
from inturn.wire import tracing

# Whatever is not named here needs the token.
_OPEN = frozenset({"/", "/healthz", "/readyz", "/metrics", "/docs", "/openapi.json", "/asyncapi.json", "/dashboard"})
_OPEN_BELOW = ("/hooks/", "/docs/", "/dashboard/")
# In the scope of a request that has a good token.
TOKEN = "inturn.token"
# In the scope of a callback that has no token. Its route checks the URL's signature instead.
NEEDS_SIGNATURE = "inturn.needs_signature"
NO_TOKEN = 'The token is missing or wrong. Send the header "Authorization: Bearer <token>".'


class AuthMiddleware:
    def __init__(self, app: ASGIApp, tokens: Tokens) -> None:
        self._app = app
        self._tokens = tokens

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        path = below_root(scope)
        if b"%" in (raw_path := scope.get("raw_path") or b""):
            try:
                root, path = scope["path"].removesuffix(path), _with_escaped_slashes(raw_path, path)
            except UnicodeDecodeError:
                return await problem(422, "The path is not percent-encoded UTF-8.")(scope, receive, send)
            scope["path"] = root + path
        headers = dict(scope["headers"])
        scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() == b"bearer" and (token := self._tokens.find(secret.strip())):
            scope[TOKEN] = token
        elif scope["method"] == "POST" and path.startswith("/v1/callbacks/"):
            scope[NEEDS_SIGNATURE] = True
        elif path not in _OPEN and not path.startswith(_OPEN_BELOW):
            return await problem(401, NO_TOKEN)(scope, receive, send)
        tracing.carry_on(headers.get(b"traceparent", b"").decode("latin-1"))
        await self._app(scope, receive, send)


def below_root(scope: Scope) -> str:
    path: str = scope["path"]
    root = scope.get("root_path")
    return path[len(root) :] if root and path.startswith(f"{root}/") else path


def _with_escaped_slashes(raw_path: bytes, path: str) -> str:
    """The server has decoded %2F, so that a key looks like several segments. `Segment` undoes this escaping."""
    segments, slashes = [], path.count("/")
    # From the end, since the raw path may or may not have the prefix that the app is mounted under.
    for raw in reversed(raw_path.partition(b"?")[0].split(b"/")):
        if slashes <= 0:
            break
        segment = unquote_to_bytes(raw).decode()
        slashes -= 1 + segment.count("/")
        segments.append(segment.replace("%", "%25").replace("/", "%2F"))
    return "/" + "/".join(reversed(segments))
