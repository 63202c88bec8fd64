"""Where a job's code asks for `ctx.now()` and its like, by which a replay tells those calls apart after a deploy.

A site is the function, and what its statement does with the value: the variable that it sets, or the function that it
calls. It is read from the source, so it does not depend on line numbers, formatting or the version of Python.
"""

import ast
import linecache
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType
from typing import NamedTuple

from inturn.runner.digests import BUILT_IN, short_hash

Position = tuple[int | None, int | None]

_MAX_CACHED = 4_096


class Site(NamedTuple):
    digests: str
    files: list[frozenset[str]]
    """The digests of the sites in each file that leads to this one."""

    def is_beside(self, digests: str | None) -> bool:
        return any(digests in file for file in self.files)


class _Place(NamedTuple):
    code: CodeType
    """Kept, so that no other gets its id."""
    digests: str | None
    file: frozenset[str]


_places: dict[tuple[int, int, str], _Place] = {}


def site_of(frame: FrameType | None, top: FrameType | None, owns: Callable[[str], bool], job: str) -> Site | None:
    """The app's innermost one up to `top`. A function that only returns the value leaves it to its caller.

    `job` is the name of the job's function, which is free to change.
    """
    places = []
    while frame:
        if owns(frame.f_code.co_filename):
            places.append(_places.get((id(frame.f_code), frame.f_lasti, job)) or _place_of(frame, job))
        frame = None if frame is top else frame.f_back
    digests = next((place.digests for place in places if place.digests), None)
    return Site(digests, [place.file for place in places]) if digests else None


def have_one_use(one: str | None, other: str | None) -> bool:
    """Whether two sites differ in their function at most."""
    return (one or "").partition(",")[0] == (other or "").partition(",")[0]


def _place_of(frame: FrameType, job: str) -> _Place:
    code = frame.f_code
    _, line, _, column = next(islice(code.co_positions(), frame.f_lasti // 2, None))
    found = _sites_in("".join(linecache.getlines(code.co_filename, frame.f_globals)), job)
    if len(_places) >= _MAX_CACHED:
        _places.clear()
    place = _places[id(code), frame.f_lasti, job] = _Place(code, found.get((line, column)), frozenset(found.values()))
    return place


@lru_cache(maxsize=256)
def _sites_in(source: str, job: str) -> dict[Position, str]:
    """By where each call ends."""
    try:
        return dict(_walk(ast.parse(source), job, "", None))
    except (SyntaxError, RecursionError):
        return {}


def _walk(node: ast.AST, job: str, function: str, use: str | None) -> Iterator[tuple[Position, str]]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        function = "" if node.name == job else node.name
    elif isinstance(node, ast.stmt):
        use = _use_in(node)
    elif isinstance(node, ast.Call) and use:
        asked = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        digests = f"use={short_hash(f'{use} {asked}'.encode())},function={short_hash(function.encode())}"
        yield (node.end_lineno, node.end_col_offset), BUILT_IN + digests
    for child in ast.iter_child_nodes(node):
        yield from _walk(child, job, function, use)


def _use_in(statement: ast.stmt) -> str | None:
    value = getattr(statement, "value", None)
    if isinstance(value, ast.Await) and isinstance(value.value, ast.Call):
        return ast.unparse(value.value.func)
    if isinstance(statement, ast.Assign):
        return ast.unparse(statement.targets[0])
    if isinstance(statement, ast.AnnAssign | ast.AugAssign):
        return ast.unparse(statement.target)
    if isinstance(statement, ast.Return):
        return None
    return ast.unparse(value.func) if isinstance(value, ast.Call) else type(statement).__name__
