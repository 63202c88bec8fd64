"""Writes a job's source from a seed, along with what the judge must know about it.

Each call and each decision has a name such as `s3`. In a loop the item is added: `s3.0`. The names that the source
takes for granted are in `steps.py`.
"""

import random
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

# Seeds of one batch share a TestApp, and so their crashes.
BATCH = 40
ATTEMPTS = 3

# "durable" jobs wait only through inturn. "timers" jobs also use asyncio's own sleeps and timeouts.
DETERMINISTIC = ("durable", "timers")
VARYING = ("shuffled", "argument", "flipped")


class Guard(NamedTuple):
    """A `try` with a `finally`: the names of its steps, and how many blocks around it may cancel it."""

    first: str
    last: str
    cleanup: str
    cancellers: int


@dataclass
class Program:
    seed: int
    kind: str
    source: str = ""
    shapes: set[str] = field(default_factory=set)
    cleanup: set[str] = field(default_factory=set)
    """The steps that may begin after a cancel."""
    guards: list[Guard] = field(default_factory=list)
    loops: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The step that each item gets, and the number of items."""
    callbacks: list[str] = field(default_factory=list)
    varying: set[str] = field(default_factory=set)
    """The steps that chance chooses, outside the job's history."""
    rivals: tuple[str, ...] = ()
    """Of those, the ones of which only one may count."""
    fatal: str | None = None
    """The step whose failure nothing catches."""
    follows_addresses: bool = False
    """asyncio starts or cancels some of its tasks in the order of a set, so a seed does not fix the run."""

    @property
    def is_deterministic(self):
        return self.kind in DETERMINISTIC

    @cached_property
    def code(self):
        return compile(self.source, f"<program {self.seed}>", "exec")


def is_varying(seed):
    """Whole batches are, so that a stop which is allowed never hides one which is not."""
    return seed // BATCH % 5 == 4


@lru_cache(maxsize=4 * BATCH)
def generate(seed):
    return _Writer(seed).write()


def draw_deterministic(chance, accept=lambda program: True):
    while True:
        program = generate(chance.randrange(10**6))
        if program.is_deterministic and accept(program):
            return program


@dataclass(frozen=True)
class _Scope:
    depth: int = 0
    items: str = ""
    """The end of an f-string that names the current item of each loop."""
    values: tuple[str, ...] = ()
    cancellers: int = 0
    cleanup: bool = False

    def inner(self, cancellers=0):
        return replace(self, depth=self.depth + 1, cancellers=self.cancellers + cancellers)

    def quote(self, name):
        return f'f"{name}{self.items}"' if self.items else f'"{name}"'


class _Branch(NamedTuple):
    """Something to await: the lines that define it, the expression, and the quoted name for its value."""

    lines: list[str]
    call: str
    name: str


def _indent(lines):
    return [f"    {line}" for line in lines]


class _Writer:
    """Each method that is named after a shape returns that shape's lines."""

    def __init__(self, seed):
        self._chance = chance = random.Random(seed)
        self._program = Program(seed, chance.choice(VARYING if is_varying(seed) else DETERMINISTIC))
        self._has_timers = self._program.kind == "timers"
        self._names = 0
        self._shapes_left = chance.choice((1, 2, 2, 3, 3, 4))

    def write(self):
        program, scope = self._program, _Scope()
        lines = self._block(scope)
        if not program.is_deterministic:
            lines = [*self._vary(scope), *lines] if self._maybe(0.7) else [*lines, *self._vary(scope)]
        while self._shapes_left:
            lines += self._block(scope)
        if self._maybe(0.06):
            program.fatal = self._name("s")
            lines.append(f"await {self._call(scope, program.fatal, fails=ATTEMPTS)}")
        else:
            lines += self._step(scope)
        if self._maybe(0.2):
            lines = self._guard(scope, lines)
        program.source = "\n".join(["async def main(ctx):", *_indent(lines), ""])
        return program

    def _block(self, scope):
        lines = []
        if self._maybe(0.3):
            lines, scope = self._value(scope)
        if self._shapes_left and self._maybe((1, 0.4, 0.25, 0)[min(scope.depth, 3)]):
            self._shapes_left -= 1
            shapes = [self._gather, self._group, self._race, self._race, self._timeout, self._guard, self._choice]
            if not scope.items:
                shapes += [self._pool, self._as_completed, self._lock, self._failing_group, self._polling]
            return lines + self._use(self._pick(*shapes), scope)
        leaves = [self._step] * 5 + [self._sleep, self._sleep, self._caught, self._at_most_once]
        return lines + self._use(self._pick(*leaves, self._step if scope.items else self._callback), scope)

    def _use(self, shape, scope):
        self._program.shapes.add(shape.__name__.lstrip("_"))
        return shape(scope)

    # Calls.

    def _call(self, scope, name, step=None, fails=None):
        step = step or self._pick("work", "work", "other", "opaque")
        fails = self._pick(*[0] * 10, 1, 2) if fails is None else fails
        if scope.cleanup:
            self._program.cleanup.add(name)
        slip = f"Slip({scope.quote(name)}{f', fails={fails}' if fails else ''})"
        if step == "opaque":
            return f"opaque({slip})"
        given = f", {self._pick(*scope.values)}" if scope.values and self._maybe(0.5) else ""
        return f"{step}({scope.quote(name)}, {slip}{given})"

    def _step(self, scope, name=None, **how):
        name = name or self._name("s")
        return [f"{name} = saw({scope.quote(name)}, await {self._call(scope, name, **how)})"]

    def _value(self, scope):
        if source := self._pick(None, None, "now", "uuid", "random"):
            name = self._name("v")
            lines = [f"{name} = saw({scope.quote(name)}, str(ctx.{source}()))"]
            self._program.shapes.add(source)
        else:
            lines = self._step(scope, name := self._name("s"))
        return lines, replace(scope, values=(*scope.values, name))

    def _sleep(self, scope):
        return [f"await {self._sleep_call()}"]

    def _sleep_call(self):
        owner = "asyncio" if self._has_timers and self._maybe(0.6) else "ctx"
        self._program.shapes.add(f"{owner}.sleep")
        return f"{owner}.sleep({self._pick(0, 1, 1, 2, 3, 5)} * T)"

    def _caught(self, scope):
        return self._catch(scope, fails=self._pick(ATTEMPTS, ATTEMPTS, ATTEMPTS - 1))

    def _at_most_once(self, scope):
        return self._catch(scope, step="once", fails=self._pick(0, 0, 0, 1))

    def _catch(self, scope, **how):
        name = self._name("s")
        handler = [f"saw({scope.quote(name)}, f'failed: {{failure.error}}')"]
        if self._maybe(0.5):
            handler += self._step(replace(scope, cleanup=True))
        return ["try:", *_indent(self._step(scope, name, **how)), "except StepFailed as failure:", *_indent(handler)]

    def _callback(self, scope):
        name = self._name("c")
        serial = f', serial=f"{{ctx.id}}-{name}"' if self._maybe(0.8) else ""
        if serial:
            self._program.callbacks.append(name)
        return [
            f'{name} = await ctx.expect("generated"{serial}, timeout={self._pick(2, 4, 8)} * T)',
            f'saw("{self._name("v")}", {name}.serial)',
            *self._step(scope),
            "try:",
            f'    saw("{name}", (await {name}).text)',
            "except CallbackTimeout:",
            f'    saw("{name}", "no answer")',
        ]

    # Tasks.

    def _helper(self, body, parameter=""):
        name = self._name("h")
        return name, [f"async def {name}({parameter}):", *_indent([*body, "return seen()"])]

    def _branch(self, scope, may_sleep=False):
        if may_sleep and self._maybe(0.3):
            return _Branch([], self._sleep_call(), "None")
        if self._maybe(0.4):
            name = self._name("s")
            return _Branch([], self._call(scope, name), scope.quote(name))
        name, lines = self._helper(self._block(scope) + (self._step(scope) if self._maybe(0.4) else []))
        return _Branch(lines, f"{name}()", "None")

    def _branches(self, scope, may_sleep=False):
        """Their definitions, the list of what to await, and the list of the names for their values."""
        branches = [self._branch(scope, may_sleep) for _ in range(self._pick(2, 2, 2, 3))]
        calls, names = (", ".join(getattr(each, part) for each in branches) for part in ("call", "name"))
        return [line for each in branches for line in each.lines], f"[{calls}]", f"[{names}]"

    def _gather(self, scope):
        lines, calls, names = self._branches(scope.inner())
        return [*lines, f"saw_each({names}, await asyncio.gather(*{calls}))"]

    def _group(self, scope):
        self._program.follows_addresses |= scope.cancellers > 0
        lines, calls, names = self._branches(scope.inner())
        tasks = self._name("t")
        return [
            *lines,
            "async with asyncio.TaskGroup() as group:",
            f"    {tasks} = [group.create_task(each) for each in {calls}]",
            f"saw_each({names}, [task.result() for task in {tasks}])",
        ]

    def _failing_group(self, scope):
        self._program.follows_addresses = True
        inner = scope.inner(cancellers=1)
        branch = self._branch(inner)
        return [
            *branch.lines,
            "try:",
            "    async with asyncio.TaskGroup() as group:",
            f"        group.create_task({branch.call})",
            f"        group.create_task({self._call(inner, self._name('s'), fails=ATTEMPTS)})",
            "except* StepFailed:",
            *_indent(self._step(replace(scope, cleanup=True))),
        ]

    # Decisions.

    def _decide(self, scope, expression):
        """Each side begins with a step, which reports the decision."""
        inner = scope.inner()
        one, another = (self._step(inner) + (self._block(inner) if self._maybe(0.15) else []) for _ in range(2))
        return [f"if saw({scope.quote(self._name('d'))}, {expression}):", *_indent(one), "else:", *_indent(another)]

    def _choice(self, scope):
        lines, scope = self._value(scope)
        return lines + self._decide(scope, f"is_odd({self._pick(*scope.values)})")

    def _race(self, scope):
        losers = self._pick("cancelled and awaited", "cancelled", "awaited", "left running")
        lines, calls, names = self._branches(scope.inner(cancellers=losers != "awaited"), may_sleep=True)
        tasks, how = self._name("t"), "return_when=asyncio.FIRST_COMPLETED"
        if self._has_timers and self._maybe(0.4):
            how = self._pick("", f"{how}, ") + f"timeout={self._pick(1, 2, 3)} * T"
            self._program.shapes.add("wait with a timeout")
        self._program.shapes.add(f"losers {losers}")
        lines += [
            f"{tasks} = [asyncio.ensure_future(each) for each in {calls}]",
            f"{tasks}_done, _ = await asyncio.wait({tasks}, {how})",
            f"{tasks}_won = [n for n, task in enumerate({tasks}) if task in {tasks}_done]",
            f"saw_each([{names}[n] for n in {tasks}_won], [{tasks}[n].result() for n in {tasks}_won])",
        ]
        if "cancelled" in losers:
            lines += [f"for task in {tasks}:", "    task.cancel()"]
        if losers == "cancelled and awaited":
            lines.append(f"await asyncio.wait({tasks})")
        # With no winner it is -1.
        lines += self._decide(scope, f"min({tasks}_won, default=-1)")
        if losers == "awaited":
            lines.append(f"saw_each({names}, await asyncio.gather(*{tasks}))")
        return lines

    def _timeout(self, scope):
        inner, late, limit = scope.inner(cancellers=1), self._name("late"), f"{self._pick(1, 2, 3, 5)} * T"
        way = self._pick("ctx.timeout", "asyncio.timeout", "wait_for") if self._has_timers else "ctx.timeout"
        self._program.shapes.add(way)
        if way == "wait_for":
            lines, call, name = self._branch(inner, may_sleep=True)
            body = [f"saw_each([{name}], [await asyncio.wait_for({call}, {limit})])"]
        else:
            lines, body = [], [f"async with {way}({limit}):", *_indent(self._block(inner))]
        lines += ["try:", *_indent([*body, f"{late} = False"]), "except TimeoutError:", f"    {late} = True"]
        return lines + self._decide(scope, late)

    def _guard(self, scope, body=None):
        first, last, cleanup = (self._name("s") for _ in range(3))
        self._program.guards.append(Guard(first, last, cleanup, scope.cancellers))
        body = self._step(scope, first) + (body or self._block(scope.inner()))
        if scope.cancellers:
            body += self._step(scope, last)
        call = self._call(replace(scope, cleanup=True), cleanup)
        if way := self._pick(None, None, "shield", "gather"):
            ending = [f"await asyncio.{way}({call})"]
        else:
            ending = [f"saw({scope.quote(cleanup)}, await {call})"]
        return ["try:", *_indent(body), "finally:", *_indent(self._sleep(scope) * self._maybe(0.15) + ending)]

    # Loops.

    def _loop(self, scope, around=lambda body, inner: body, sizes=(3, 3, 4)):
        """A helper that treats one item: its name and lines, the number of items, and the line that ends the loop."""
        loop, item, step, count = self._name("loop"), self._name("i"), self._name("s"), self._pick(*sizes)
        inner = replace(scope.inner(), items=f"{scope.items}.{{{item}}}")
        self._program.loops[loop] = step, count
        body = self._step(inner, step) + (self._block(inner) if self._maybe(0.3) else [])
        return *self._helper(around(body, inner), item), count, f'saw("{loop}", "done")'

    def _pool(self, scope):
        treat, lines, count, done = self._loop(scope, sizes=(3, 4, 5))
        items, workers = self._name("items"), self._pick(2, 2, 3)
        if self._maybe(0.5):
            self._program.shapes.add("iterator")
            lines.append(f"{items} = iter(range({count}))")
            body = [f"for item in {items}:", f"    await {treat}(item)"]
            feed = []
        else:
            self._program.shapes.add("queue")
            lines.append(f"{items} = asyncio.Queue({self._pick(0, 1)})")
            body = [f"while (item := await {items}.get()) is not None:", f"    await {treat}(item)"]
            feed = [f"for item in [*range({count}), *[None] * {workers}]:", f"    await {items}.put(item)"]
        parameter = self._pick("", "number")
        worker, definition = self._helper(body, parameter)
        lines += definition
        calls = f"*({worker}({parameter}) for number in range({workers}))"
        if feed:
            feeder, definition = self._helper(feed)
            lines, calls = lines + definition, f"{calls}, {feeder}()"
        return [*lines, f"merge(*await asyncio.gather({calls}))", done]

    def _as_completed(self, scope):
        gate, is_gated, is_bare = self._name("gate"), self._maybe(0.5), self._maybe(0.6)
        self._program.follows_addresses |= is_bare
        self._program.shapes |= {"as_completed with a semaphore"} if is_gated else set()

        def around(body, inner):
            return [f"async with {gate}:", *_indent(body)] if is_gated else body

        treat, lines, count, done = self._loop(scope, around)
        numbered, order = self._name("h"), self._name("d")
        call = f"{numbered}(item)" if is_bare else f"asyncio.create_task({numbered}(item))"
        report = self._step(replace(scope, items=".{place}")) * self._maybe(0.5)
        return [
            *[f"{gate} = asyncio.Semaphore({self._pick(1, 2)})"] * is_gated,
            *lines,
            f"async def {numbered}(item):",
            f"    return item, await {treat}(item)",
            f"for place, coming in enumerate(asyncio.as_completed([{call} for item in range({count})])):",
            *_indent(["item, facts = await coming", "merge(facts)", f'saw(f"{order}.{{place}}", item)', *report]),
            done,
        ]

    def _lock(self, scope):
        gate, turns = self._name("gate"), self._name("d")
        lock = self._pick("Lock()", "Semaphore(2)")
        self._program.shapes.add(lock)

        def around(body, inner):
            before = self._pick(self._step, self._sleep)(inner)
            return [*before, f"async with {gate}:", *_indent([f"saw({inner.quote(turns)}, next({turns}))", *body])]

        treat, lines, count, done = self._loop(scope, around, sizes=(2, 3, 3))
        start = f"{gate}, {turns} = asyncio.{lock}, iter(range({count}))"
        return [start, *lines, f"merge(*await asyncio.gather(*map({treat}, range({count}))))", done]

    def _polling(self, scope):
        treat, lines, count, done = self._loop(scope, lambda body, inner: body + self._sleep(inner), sizes=(2, 3))
        return [*lines, f"for item in range({count}):", f"    await {treat}(item)", done]

    # What a job must not do.

    def _vary(self, scope):
        program, name = self._program, self._name("s")
        if program.kind == "shuffled":
            loop = self._name("loop")
            program.varying, program.loops[loop] = {name}, (name, 3)
            body = self._step(replace(scope, items=".{item}"), name, step="work")
            return ["for item in shuffled(ctx, range(3)):", *_indent(body), f'saw("{loop}", "done")']
        if program.kind == "argument":
            program.varying, program.rivals = {name}, (f"{name}.0", f"{name}.1")
            return [
                "coin = shuffled(ctx, range(2))[0]",
                *self._step(replace(scope, items=".{coin}"), name, step="work"),
            ]
        rival = self._name("s")
        program.varying, program.rivals = {name, rival}, (name, rival)
        one, another = self._step(scope, name, step="work"), self._step(scope, rival, step=self._pick("work", "other"))
        return ["if shuffled(ctx, range(2))[0]:", *_indent(one), "else:", *_indent(another)]

    def _name(self, prefix):
        self._names += 1
        return f"{prefix}{self._names}"

    def _pick(self, *options):
        return self._chance.choice(options)

    def _maybe(self, share):
        return self._chance.random() < share
