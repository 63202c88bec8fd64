"""The dashboard's files. They hold nothing about the app, so they need no token; all that the page asks for does."""

from pathlib import Path

from fastapi import APIRouter, HTTPException
from fastapi.responses import FileResponse, RedirectResponse

_STATIC = Path(__file__).with_name("static")
# Not left to `mimetypes`: Windows may call a script text/plain, and a browser then refuses it.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_ASSETS = {path.relative_to(_STATIC).as_posix() for kind in ("js", "css", "svg") for path in _STATIC.rglob(f"*.{kind}")}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}

page_router = APIRouter(include_in_schema=False)


@page_router.get("/")
async def page() -> FileResponse:
    return _file("index.html")


@page_router.get("/dashboard")
async def to_page() -> RedirectResponse:
    # Relative, like every address in the page, so that it holds under any prefix.
    return RedirectResponse("./")


@page_router.get("/dashboard/{name:path}", response_model=None)
async def asset(name: str) -> FileResponse | RedirectResponse:
    if not name:
        return RedirectResponse("../")
    if name not in _ASSETS:
        raise HTTPException(404, "The dashboard has no such file.")
    return _file(name)


def _file(name: str) -> FileResponse:
    path = _STATIC / name
    return FileResponse(path, headers=_HEADERS, media_type=_TYPES[path.suffix])
