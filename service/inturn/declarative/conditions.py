"""The expressions of `when`, `until` and `fail_if`. They are Jinja's, less whatever could differ on a replay."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from jinja2 import ChainableUndefined, StrictUndefined, TemplateSyntaxError, Undefined, nodes
from jinja2.environment import TemplateExpression
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from inturn.app.errors import Fail
from inturn.declarative.templates import Values
from inturn.wire.errors import did_you_mean

MAX_LENGTH = 1_000
MAX_NESTING = 50

FILTERS = ("default", "length", "lower", "upper", "trim", "string", "int", "float", "abs", "min", "max", "sum")
TESTS = ("defined", "undefined", "none", "string", "number", "boolean", "mapping", "even", "odd", "divisibleby")

_ALLOWED = (
    *(nodes.Name, nodes.Const, nodes.List, nodes.Tuple, nodes.Getattr, nodes.Getitem, nodes.Slice, nodes.Concat),
    *(nodes.Compare, nodes.Operand, nodes.And, nodes.Or, nodes.Not, nodes.CondExpr, nodes.Filter, nodes.Test),
    *(nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod, nodes.Neg, nodes.Pos),
)
_NEVER_TRUE_OR_FALSE = (nodes.List, nodes.Tuple, nodes.Concat, nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.Mod)
_DECIDED_BY: dict[type[nodes.Node], tuple[str, tuple[str, ...]]] = {
    nodes.And: ("and", ("left", "right")),
    nodes.Or: ("or", ("left", "right")),
    nodes.Not: ("not", ("node",)),
    nodes.CondExpr: ("if", ("test",)),
}
_QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'""")
# How other languages spell it.
_HINTS = {
    r"\{\{": 'Leave out the braces: "args.slot == 2".',
    r"&&|\|\||!(?!=)": 'Write "and", "or" and "not".',
    r"(?<![=!<>])=(?!=)|[=!]==": 'Compare with "==" or "!=".',
    r"\?\?": 'A fallback is written "| default(0)" here.',
}


class _Missing(StrictUndefined, ChainableUndefined):
    """A path may go on through it, for `is defined` and `default`. Any other use is an error."""

    __slots__ = ()
    __getitem__ = ChainableUndefined.__getitem__


class _JsonEnvironment(SandboxedEnvironment):
    intercepted_binops = frozenset(("*", "%"))

    def getitem(self, obj: Any, argument: Any) -> Any:
        """Only data: `answer.items` is never Python's method of that name."""
        try:
            return obj[argument]
        except (LookupError, TypeError):
            hint = did_you_mean(argument, obj) if isinstance(obj, Mapping) and isinstance(argument, str) else ""
            return self.undefined(f'there is no "{str(argument)[:100]}".{hint}')

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        # With text these would repeat or format it, to any size.
        if isinstance(left, str | list | tuple) or isinstance(right, str | list | tuple):
            raise TypeError(f'"{operator}" takes two numbers')
        return super().call_binop(context, operator, left, right)


def _whole_number(value: Any) -> int:
    return int(value)


def _number(value: Any) -> float:
    return float(value)


def _is_missing(value: Any) -> bool:
    """Null counts, as it does for `??` in a placeholder. An optional argument that was left out is null."""
    return value is None or isinstance(value, Undefined)


def _default(value: Any, fallback: Any = "", if_empty: bool = False) -> Any:
    return fallback if _is_missing(value) or (if_empty and not value) else value


def _boolean(value: Any, what: str) -> bool:
    if isinstance(value, Undefined):
        # This raises the error that names what is missing.
        bool(value)
    if type(value) is not bool:
        # Whether "0", "false" or [] counts as true would be a guess.
        raise TypeError(f"{what} is not true or false. Compare it with something")
    return value


def _refusing_missing(test: Any) -> Callable[..., bool]:
    """Otherwise a value that is not there would pass `is not none`."""
    return lambda value, *args: bool(value) if isinstance(value, Undefined) else test(value, *args)


_JINJA = _JsonEnvironment(undefined=_Missing, optimized=False)
# Jinja's own make 0 of what they cannot read, which is often the code for success.
_JINJA.filters |= {"int": _whole_number, "float": _number, "default": _default, "boolean": _boolean}
_JINJA.tests |= {"defined": lambda value: not _is_missing(value), "undefined": _is_missing}
_JINJA.tests |= {name: _refusing_missing(_JINJA.tests[name]) for name in TESTS if not name.endswith("defined")}


@dataclass(frozen=True)
class Use:
    """A name that an expression reads, with as much of the path after it as is written out."""

    path: tuple[str, ...]
    is_guarded: bool
    """It stands before `is defined` or `default`."""


class Condition:
    def __init__(self, setting: str, source: str) -> None:
        """Raises ValueError for whatever is wrong with the text alone."""
        self._written = f'{setting} = "{" ".join(source.split())}"'
        tree = _parse(source)
        _check(tree, 0)
        if isinstance(tree, _NEVER_TRUE_OR_FALSE) or (isinstance(tree, nodes.Const) and type(tree.value) is not bool):
            raise ValueError("It is never true or false. Write a comparison, such as \"answer.state == 'done'\".")
        self.uses = [use for use in _uses(tree, False) if use.path != ("null",)]
        self._evaluate = _compile(tree)

    def __str__(self) -> str:
        return self._written

    def holds(self, values: Values) -> bool:
        try:
            return _boolean(self._evaluate(**values, null=None), "its value")
        except Exception as error:
            raise Fail(f"{self} cannot be decided: {str(error)[:300].rstrip('.')}.".replace("?.", "?")) from None


def _compile(tree: nodes.Expr) -> TemplateExpression:
    """As Jinja's `compile_expression`, but whatever is taken as true or false has to be one of them."""
    assignment = nodes.Assign(nodes.Name("result", "store"), tree)
    for node in list(assignment.find_all(tuple(_DECIDED_BY))):
        word, operands = _DECIDED_BY[type(node)]
        for operand in operands:
            what = nodes.Const(f'a value given to "{word}"')
            setattr(node, operand, nodes.Filter(getattr(node, operand), "boolean", [what], [], None, None))
    template = nodes.Template([assignment])
    template.set_lineno(1).set_environment(_JINJA)
    return TemplateExpression(_JINJA.from_string(template), undefined_to_none=False)


def _parse(source: str) -> nodes.Expr:
    if len(source) > MAX_LENGTH:
        raise ValueError(f"It is longer than {MAX_LENGTH:,} characters.")
    bare = _QUOTED.sub("", source)
    try:
        parser = Parser(_JINJA, source, state="variable")
        tree = parser.parse_expression()
        if not parser.stream.eos:
            raise TemplateSyntaxError(f"unexpected {parser.stream.current.value!r}", 1)
    except TemplateSyntaxError as error:
        cause = str(error.message).replace("'end of template'", "end").rstrip(".")
        hint = next((f" {words}" for pattern, words in _HINTS.items() if re.search(pattern, bare)), "")
        raise ValueError(f"The expression cannot be read: {cause}.{hint}") from None
    except RecursionError:
        raise ValueError(f"It is nested more than {MAX_NESTING} deep.") from None
    return tree


def _check(node: nodes.Node, depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(f"It is nested more than {MAX_NESTING} deep.")
    if isinstance(node, nodes.Call):
        raise ValueError('An expression calls no functions. Use a filter, as in "answer.items | length > 0".')
    if not isinstance(node, _ALLOWED):
        raise ValueError("An expression takes no tables, powers or named parameters.")
    if isinstance(node, nodes.Filter | nodes.Test):
        kind, known = ("filter", FILTERS) if isinstance(node, nodes.Filter) else ("test", TESTS)
        if node.name not in known:
            hint = did_you_mean(node.name, known) or f" There are: {', '.join(known)}."
            raise ValueError(f'There is no {kind} "{node.name}".{hint}')
    for child in node.iter_child_nodes():
        _check(child, depth + 1)


def _uses(node: nodes.Node, is_guarded: bool) -> Iterator[Use]:
    if path := _path(node):
        yield Use(path, is_guarded)
        return
    guards = isinstance(node, nodes.Filter | nodes.Test) and node.name in ("default", "defined", "undefined")
    for child in node.iter_child_nodes():
        yield from _uses(child, (guards or is_guarded) and child is getattr(node, "node", None))


def _path(node: nodes.Node) -> tuple[str, ...]:
    match node:
        case nodes.Name(name=name):
            return (name,)
        case nodes.Getattr(node=inner, attr=name) | nodes.Getitem(node=inner, arg=nodes.Const(value=name)):
            start = _path(inner)
            return (*start, str(name)) if start else ()
    return ()
