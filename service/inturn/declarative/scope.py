"""Which placeholders a place in the file may use."""

from dataclasses import dataclass, field, replace
from typing import Any

from inturn.declarative.errors import at
from inturn.declarative.templates import DOTTED, PLAIN, REQUIRED, Reference, parse_tree, references_in
from inturn.wire.errors import did_you_mean

_OF_A_CALLBACK = ("url", "serial", "source")


@dataclass
class Scope:
    args: list[str]
    uses: dict[str, list[Reference]]
    steps: list[str] = field(default_factory=list)
    """Those that come earlier in the job."""
    read_steps: set[str] = field(default_factory=set)
    """Those whose answer something reads. The others' answers are not stored."""
    always: bool = False
    in_call: bool = False
    has_callback: bool = False
    reads_callback_url: bool = False

    def of_step(self, always: bool) -> "Scope":
        return replace(self, always=always)

    def of_call(self, has_callback: bool) -> "Scope":
        return replace(self, in_call=True, has_callback=has_callback)

    def parse(self, value: Any, key: str) -> Any:
        with at(key):
            tree = parse_tree(value)
            self.uses[key] = list(references_in(tree))
            for reference in self.uses[key]:
                self._check(reference)
        return tree

    def _check(self, reference: Reference) -> None:
        root, *rest = reference.path
        if root not in PLAIN + DOTTED:
            near = [*PLAIN, *DOTTED, *(f"args.{name}" for name in self.args)]
            hint = did_you_mean(root, near) or f" It can start with: {', '.join(PLAIN + DOTTED)}."
            raise ValueError(f"{reference} is unknown.{hint}")
        if root in PLAIN and rest:
            raise ValueError(f"{reference} is unknown, as {{{{ {root} }}}} is text.")
        if root in ("env", "secret"):
            if len(rest) != 1:
                raise ValueError(f"{reference} must name one environment variable: {{{{ {root}.NAME }}}}.")
            if not self.in_call:
                raise ValueError(f"{reference} can stand only in a call. Here it would be stored.")
        elif root == "callback":
            if not self.has_callback:
                raise ValueError(f"{reference} can stand only in the call of a step that has a callback.")
            _must_name(reference, "part of a callback", _OF_A_CALLBACK)
            self.reads_callback_url |= rest[0] == "url"
        elif root == "args" and rest:
            _must_name(reference, "argument of the job", self.args)
        elif root == "steps":
            _must_name(reference, "earlier step with an answer", self.steps)
            if self.always and reference.fallback is REQUIRED:
                raise ValueError(
                    f'This step always runs, even if "{rest[0]}" did not. Give the placeholder a fallback: '
                    f"{{{{ {'.'.join(reference.path)} ?? null }}}}."
                )
            self.read_steps.add(rest[0])


def _must_name(reference: Reference, what: str, known: list[str] | tuple[str, ...]) -> None:
    name = reference.path[1] if len(reference.path) > 1 else ""
    if name not in known:
        raise ValueError(f"{reference} names no {what}.{did_you_mean(name, known)}")
