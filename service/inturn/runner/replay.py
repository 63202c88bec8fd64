"""Matching the calls of a replay with their records, and walking through the history in its order.

The rule: time and passes of the event loop may decide when to stop. They never decide which record a call gets.
"""

from collections import Counter, defaultdict
from collections.abc import Container
from math import inf
from typing import Literal, NamedTuple

from inturn.runner import digests, mismatch, sites
from inturn.runner.failures import describe
from inturn.runner.history import History
from inturn.runner.records import STOP, Label, Record, parent_of

# More positions than a history has events.
_ROOM = 1 << 20
_TOOK_EFFECT = ("done", "failed", "begun", "expect", "children")


class Event(NamedTuple):
    position: int
    is_ending: bool
    record: Record


class Asked(NamedTuple):
    """A call, as far as it is compared."""

    label: str
    name: str
    arguments: str | None
    number: int
    """Among the calls of its task."""
    site: sites.Site | None = None


class TaskError(NamedTuple):
    text: str
    reached: float
    """The place of the latest record that the task had claimed."""


Match = Record | Literal["new", "later"]


def in_order(events: list[Event]) -> list[Event]:
    return sorted(events, key=lambda event: event.position)


class Replay:
    def __init__(self, history: History, fingerprint: str, accepted: Container[str]) -> None:
        self.code_has_changed = history.code != fingerprint
        self.expects_errors = False
        """An operator has accepted that a call raises what it did not before."""
        self._history = history
        self._accepted = accepted
        records = [each for each in history.records.values() if self.code_has_changed or not each.removed]
        made = [Event(each.made, False, each) for each in records if each.kind != "timer"]
        self._events = in_order(made + [Event(each.ended, True, each) for each in records if each.ended is not None])
        self._next = 0
        self._endings_left = len(self._events) - len(made)
        self._is_renumbering = False
        self._places = {event.record: place for place, event in enumerate(self._events) if not event.is_ending}
        self._stop_place = self._places.get(history.records[STOP], inf) if STOP in history.records else inf

        self._unclaimed: dict[str, dict[Record, None]] = {}
        self._by_name: dict[tuple[str, str], dict[Record, None]] = {}
        # By name, without the removed ones.
        self._unclaimed_counts: Counter[str] = Counter()
        calls = [record for record in self._places if record.kind != "stop"]
        for record in calls:
            self._unclaimed.setdefault(record.label, {})[record] = None
            self._unclaimed_counts[record.name] += not record.removed
        # Under format 1 a call's place says when it ended, and only its occurrence says when it was made.
        for record in sorted(calls, key=_occurrence) if history.follows_format_1 else calls:
            self._by_name.setdefault((record.label, record.name), {})[record] = None

        # A job that has asked only for times and random numbers is one step, which may go another way each time.
        self._optional = set() if history.calls else set(calls)
        self._passed: dict[Record, None] = {}
        self._removed: dict[str, dict[Record, None]] = {}
        for record in history.records.values():
            if record.removed:
                self._removed.setdefault(record.name, {})[record] = None
        self._overridden: dict[Record, str] = {}
        # By label: the place of the latest record that its task has claimed. A label is here once its task exists.
        self._reached: dict[str, float] = {"": -1}
        self._latest_value_place: dict[str, int] = {}
        self._claimed_values: dict[tuple[str, str, str | None], Record] = {}
        self._errors: dict[str, TaskError] = {}
        # By their parent's.
        self._labels: defaultdict[str, digests.Index] = defaultdict(digests.Index)
        for label, started_with in (history.labels or {}).items():
            self._labels[parent_of(label)].add(label, started_with.arguments)

    @property
    def is_over(self) -> bool:
        return self.next_event() is None

    @property
    def has_endings(self) -> bool:
        return self._endings_left > 0

    # The order.

    def next_event(self) -> Event | None:
        """The next ending, stop, or call that has not been made again."""
        while self._next < len(self._events):
            event = self._events[self._next]
            record = event.record
            if record not in self._passed and (event.is_ending or record.kind == "stop" or self.is_unclaimed(record)):
                return event
            self.advance()
        return None

    def advance(self) -> None:
        event = self._events[self._next]
        self._next += 1
        self._endings_left -= event.is_ending
        if event.record.kind == "stop":
            self._stop_place = inf
        if self._is_renumbering:
            self._renumber(event)

    def make_room(self) -> None:
        """Call it before adding an event. From then on events are numbered anew, below all that are still to come."""
        if self.code_has_changed:
            self._history.code = None
        if not self._is_renumbering:
            self._is_renumbering = True
            self._history.position = min([self._history.position, *(each.position for each in self._events)]) - _ROOM
            for event in self._events[: self._next]:
                self._renumber(event)

    def is_unclaimed(self, record: Record) -> bool:
        return record in self._unclaimed.get(record.label, ())

    def may_do_without(self, record: Record, signal: str) -> bool:
        if record.kind == "timer" or record in self._optional or signal in self._accepted:
            return True
        return self.code_has_changed and self.cut_short_by_error(record) is None

    def cut_short_by_error(self, record: Record) -> mismatch.Mismatch | None:
        """A task that now raises before it gets to a record has not had that call removed: the deploy is at fault."""
        label = record.label
        while label not in self._reached:
            label = parent_of(label)
        error = self._errors.get(label)
        if error is None or record.removed or self._places.get(record, -1) < error.reached:
            return None
        found = mismatch.raised(mismatch.signal_for("raised", label), record, error.text)
        return None if found.signal in self._accepted else found

    def task_is_past(self, record: Record) -> bool:
        """Whether its task has made a later call or ended, or was never started by a task that has."""
        label = record.label
        # Under format 1 a task gets its label only at its first call, so it may be on its way there.
        if self._history.follows_format_1 and label not in self._reached:
            return False
        while label not in self._reached:
            label = parent_of(label)
        return self._reached[label] > self._places.get(record, self._next)

    def pass_over(self, record: Record) -> None:
        if record.kind != "timer":
            self._take_out(record)
        self._passed[record] = None
        if not record.removed:
            # Only a record that is passed over for the first time may still be asked for by mistake.
            self._optional.discard(record)
            record.removed = True
            self._removed.setdefault(record.name, {})[record] = None
            self._history.unsaved[record] = None
            if self.code_has_changed:
                self._history.code = None
        else:
            self._optional.add(record)

    def was_passed_over(self, record: Record) -> bool:
        return record in self._passed

    def forget_passed(self) -> None:
        """The job has gone on, so a call like one of these is a new one."""
        self._passed.clear()

    # Tasks.

    def claim_label(self, label: str, started_with: Label) -> str | None:
        """The label under which the history knows a new task, which differs if a deploy has added a parameter."""
        labels = self._history.labels or {}
        if label not in labels or label in self._reached:
            alike = [each for each in self._free_labels(label, started_with) if labels[each] != started_with]
            alike = [each for each in alike if labels[each].function == started_with.function]
            if not alike:
                return None
            label = min(
                alike,
                key=lambda each: (
                    _number_among_equals(each) != _number_among_equals(label),
                    _number_among_equals(each),
                ),
            )
        self._reached[label] = -1
        return label

    def claim_renamed(self, asked: Asked, started_with: Label) -> str | None:
        """For the first call of a task that the history does not know: the label of one that began with that call."""
        labels = self._history.labels or {}
        for label in self._free_labels(asked.label, started_with):
            first = next(iter(self._unclaimed.get(label, ())), None)
            is_renamed = labels[label].function != started_with.function and _number_among_equals(
                label
            ) == _number_among_equals(asked.label)
            if is_renamed and first and first.name == asked.name and digests.agree(first.arguments, asked.arguments):
                self._reached[label] = -1
                return label
        return None

    def is_claimed(self, label: str) -> bool:
        return label in self._reached

    def task_ended(self, label: str, error: BaseException | None) -> None:
        if isinstance(error, Exception) and self.code_has_changed and not self.expects_errors:
            self._errors[label] = TaskError(describe(error)[:500].rstrip("."), self._reached.get(label, -1))
        self._reached[label] = inf

    def _free_labels(self, sibling: str, started_with: Label) -> list[str]:
        siblings = self._labels.get(parent_of(sibling)) if self._next < len(self._events) else None
        alike = siblings.agreeing(started_with.arguments) if siblings else ()
        return [label for label in alike if label not in self._reached]

    # Calls.

    def has_record(self, label: str, name: str) -> bool:
        return bool(self._by_name.get((label, name)))

    def match(self, asked: Asked) -> Match:
        """Its record, or "later" if that depends on calls still to come. Raises Mismatch."""
        label, name, arguments = asked.label, asked.name, asked.arguments
        candidates = self._by_name.get((label, name), ())
        if record := self._earliest(candidates, arguments):
            if self._places[record] < self._latest_value_place.get(label, -1) and self.code_has_changed:
                self._raise_unless_accepted(mismatch.too_late(self._signal(asked, record), record, name))
            return self._claim(record, arguments)
        if asked.site and self.code_has_changed:
            return self._match_by_site(asked, asked.site)
        expected = self._first_required(self._unclaimed.get(label, ()))
        if self._stop_place < inf and not expected:
            return "later"
        for record, signal in self._overridden.items():
            if record.name == name and digests.agree(record.arguments, arguments):
                raise mismatch.taken(f"{signal}.new", record)
        if record := self._passed_like(asked) or self._removed_like(asked):
            return record
        if same_name := self._first_required(candidates):
            signal = self._signal(asked, same_name)
            self._raise_unless_accepted(mismatch.other_arguments(signal, same_name, name, arguments))
            if f"{signal}.new" in self._accepted:
                return "new"
            self._overridden[same_name] = signal
            return self._claim(same_name, arguments)
        if self.code_has_changed:
            return "later" if self._unclaimed_counts[name] else "new"
        if expected:
            self._raise_unless_accepted(mismatch.other_call(self._signal(asked, expected), expected, name))
            self._optional.add(expected)
            return "new"
        return "new" if self.is_over else "later"

    def settle(self, asked: Asked, expected: Record) -> Match:
        """For a call that was put off, once the replay cannot get on. Raises Mismatch."""
        rivals = [each for records in self._unclaimed.values() for each in records if each.name == asked.name]
        if record := self._earliest(rivals, asked.arguments):
            self._raise_unless_accepted(mismatch.other_task(self._signal(asked, record), record, asked.name))
            return self._claim(record, asked.arguments)
        expected = next(iter(rivals), expected)
        self._raise_unless_accepted(mismatch.other_call(self._signal(asked, expected), expected, asked.name))
        self._optional.add(expected)
        return "new"

    def _match_by_site(self, asked: Asked, site: sites.Site) -> Match:
        """For a value that has no record from its own site. That site is new, or is an older one that was edited."""
        for record in self._by_name.get((asked.label, asked.name), ()):
            if not site.is_beside(record.arguments) and self._first_required({record: None}):
                if not sites.have_one_use(record.arguments, site.digests):
                    self._raise_unless_accepted(mismatch.other_site(self._signal(asked, record), record))
                self._claimed_values[asked.label, asked.name, record.arguments] = record
                record.arguments = site.digests
                self._history.unsaved[record] = None
                return self._claim(record, site.digests)
        twin = self._claimed_values.get((asked.label, asked.name, site.digests))
        if twin and self._first_required(self._unclaimed.get(asked.label, ())):
            self._raise_unless_accepted(mismatch.alike_values(self._signal(asked, twin), twin))
        return "new"

    def _earliest(
        self, candidates: "dict[Record, None] | list[Record] | tuple[()]", asked: str | None
    ) -> Record | None:
        # A call that comes before a stop must not take the record of a cleanup step.
        reachable = (record for record in candidates if self._places[record] < self._stop_place)
        first = next(reachable, None)
        if first is None or digests.agree(first.arguments, asked):
            return first
        others = list(reachable)
        exact = next((record for record in others if record.arguments == asked), None)
        return exact or next((record for record in others if digests.agree(record.arguments, asked)), None)

    def _first_required(self, records: "dict[Record, None] | tuple[()]") -> Record | None:
        required = (each for each in records if not each.removed and each not in self._optional)
        return next((record for record in required if self._places[record] < self._stop_place), None)

    def _passed_like(self, asked: Asked) -> Record | None:
        for record in self._passed:
            if record.name != asked.name or record in self._optional or record.kind in ("timer", "value"):
                continue
            is_own, agrees = record.label == asked.label, digests.agree(record.arguments, asked.arguments)
            if not is_own and record.label in self._reached and (record.arguments is None or not agrees):
                continue
            signal = self._signal(asked, record)
            if not is_own:
                self._raise_unless_accepted(mismatch.other_task(signal, record, asked.name))
            elif not agrees:
                continue
            elif record.arguments is not None:
                self._raise_unless_accepted(mismatch.too_late(signal, record, asked.name))
            return record
        return None

    def _removed_like(self, asked: Asked) -> Record | None:
        """A call that seemed removed may only have moved, and come in any task and any later run."""
        removed = (each for each in self._removed.get(asked.name, ()) if each.removed and _may_have_acted(each))
        alike = (each for each in removed if digests.agree(each.arguments, asked.arguments))
        if (record := min(alike, key=lambda each: each.label != asked.label, default=None)) is None:
            return None
        if record.label != asked.label:
            self._raise_unless_accepted(mismatch.other_task(self._signal(asked, record), record, asked.name))
        elif record.kind in _TOOK_EFFECT:
            self._raise_unless_accepted(mismatch.too_late(self._signal(asked, record), record, asked.name))
        self._passed[record] = None
        return record

    def revive(self, record: Record) -> None:
        """Give a record that was passed over a new place, here."""
        if not self.is_over:
            self.make_room()
        self._events[self._next :] = later = [each for each in self._events[self._next :] if each.record is not record]
        self._endings_left = sum(event.is_ending for event in later)
        del self._passed[record]
        if self.is_unclaimed(record):
            self._take_out(record)
        record.removed, record.ended = False, None
        self._renumber(Event(0, False, record))

    def _claim(self, record: Record, arguments: str | None) -> Record:
        self._take_out(record)
        label = record.label
        self._reached[label] = max(self._reached.get(label, -1), self._places[record])
        if record.kind == "value" and not self._history.follows_format_1:
            self._latest_value_place[label] = self._places[record]
            self._claimed_values[label, record.name, record.arguments] = record
        if record.removed or (record.arguments is None and arguments is not None):
            record.removed, record.arguments = False, record.arguments or arguments
            self._history.unsaved[record] = None
        return record

    def _take_out(self, record: Record) -> None:
        del self._unclaimed[record.label][record], self._by_name[record.label, record.name][record]
        self._unclaimed_counts[record.name] -= not record.removed

    def _raise_unless_accepted(self, found: mismatch.Mismatch) -> None:
        if found.signal not in self._accepted:
            raise found

    def _signal(self, asked: Asked, record: Record) -> str:
        return mismatch.signal_for(asked.name, asked.number, record.id)

    def _renumber(self, event: Event) -> None:
        history, record = self._history, event.record
        history.position += 1
        if event.is_ending:
            record.ended = history.position
        else:
            record.made = history.position
        history.unsaved[record] = None


def _may_have_acted(record: Record) -> bool:
    """An unfinished step may have too, so it must keep its idempotency key."""
    is_step = "#" in record.id and not (record.arguments or "").startswith(digests.BUILT_IN)
    return record.kind in _TOOK_EFFECT or (is_step and record.kind in ("open", "retrying"))


def _occurrence(record: Record) -> int:
    return int(record.id.replace("@", "#").rpartition("#")[2])


def _number_among_equals(label: str) -> int:
    return int(label[label.rfind(".") + 1 : -1])
