"""Which placeholders and names a place in the file may use."""

from dataclasses import dataclass, field, replace
from typing import Any

from inturn.declarative.conditions import Condition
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
    skippable_steps: set[str] = field(default_factory=set)
    """Those with a `when`."""
    always: bool = False
    has_when: bool = False
    in_call: bool = False
    has_callback: bool = False
    reads_callback_url: bool = False

    def of_step(self, always: bool, has_when: bool) -> "Scope":
        return replace(self, always=always, has_when=has_when)

    def of_call(self, has_callback: bool) -> "Scope":
        return replace(self, in_call=True, has_callback=has_callback)

    def parse(self, value: Any, key: str) -> Any:
        with at(key):
            tree = parse_tree(value)
            self.uses[key] = list(references_in(tree))
            for reference in self.uses[key]:
                self._check(reference)
        return tree

    def condition(self, source: str, key: str, more_names: tuple[str, ...] = ()) -> Condition:
        """`more_names` are what this one may read beside the job's own values."""
        with at(key):
            condition = Condition(key.rpartition(".")[2], source)
            guarded = {use.path[:2] for use in condition.uses if use.is_guarded}
            for use in condition.uses:
                self._check_use(use.path, more_names, use.path[:2] in guarded, is_when=not more_names)
        return condition

    def _check_use(self, path: tuple[str, ...], more_names: tuple[str, ...], is_guarded: bool, is_when: bool) -> None:
        root, written, names = path[0], f'"{".".join(path)}"', (*PLAIN, "args", "steps", *more_names)
        if root in ("env", "secret"):
            raise ValueError(f"{written} cannot stand in an expression, as a replay could find another value.")
        if root not in names:
            hint = did_you_mean(root, [*names, *(f"args.{name}" for name in self.args)])
            raise ValueError(f"{written} is unknown.{hint} The names here are {', '.join(names)}; text goes in quotes.")
        if root in (*PLAIN, "status") and len(path) > 1:
            raise ValueError(f'{written} is unknown, as "{root}" has no parts.')
        if root not in ("args", "steps"):
            return
        name, known = path[1] if len(path) > 1 else "", self.args if root == "args" else self.steps
        if name not in known:
            if hyphenated := next((each for each in known if each.startswith(f"{name}-")), None):
                raise ValueError(f"A name with a hyphen is written {root}['{hyphenated}'] in an expression.")
            what = "argument of the job" if root == "args" else "earlier step with an answer"
            raise ValueError(f"{written} names no {what}.{did_you_mean(name, known)}")
        if root == "steps":
            may_be_skipped = name in self.skippable_steps and (is_when or not self.has_when)
            if (self.always or may_be_skipped) and not is_guarded:
                raise ValueError(
                    f'Step "{name}" may not have run. Ask "steps.{name} is defined", or add "| default(...)".'
                )
            self.read_steps.add(name)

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
            may_be_skipped = rest[0] in self.skippable_steps and not self.has_when
            if (self.always or may_be_skipped) and reference.fallback is REQUIRED:
                why = (
                    f'This step always runs, even if "{rest[0]}" did not'
                    if self.always
                    else f'Step "{rest[0]}" has a "when", so it may not have run'
                )
                raise ValueError(
                    f"{why}. Give the placeholder a fallback: {{{{ {'.'.join(reference.path)} ?? null }}}}."
                )
            self.read_steps.add(rest[0])


def _must_name(reference: Reference, what: str, known: list[str] | tuple[str, ...]) -> None:
    name = reference.path[1] if len(reference.path) > 1 else ""
    if name not in known:
        raise ValueError(f"{reference} names no {what}.{did_you_mean(name, known)}")
