"""Assigns the old partitions' state and unread messages to the new partitions. No I/O."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, NamedTuple

from inturn.admin.resize.lots import LOT_CHANGES, LotMoves
from inturn.machine.events import Asked, FromWorker, read_event
from inturn.machine.former_limiters import former_key
from inturn.machine.outcome_messages import OutcomeRow, read_bundle, write_bundle
from inturn.machine.state.changes import split_ident
from inturn.wire.control import PauseApp
from inturn.wire.envelope import Delivery, Outgoing
from inturn.wire.journal import Change, JournalError
from inturn.wire.permits import LIMITER_KEY, read_ask
from inturn.wire.stored import PROPERTIES, read_outgoing, write_outgoing
from inturn_topology import KEY_HEADER, partition_of, partitions_of


def _key_of_ident(ident: str) -> str:
    return split_ident(ident)[0]


# The changes that move as they are, and how to get the key from their first argument.
_KEY_OF: dict[str, Callable[[str], str]] = (
    dict.fromkeys(["active", "add", "claim", "memo", "reserve", "expect", "answer"], str)
    | dict.fromkeys(["pause", "pause_forced", "pause_failed"], str)
    | dict.fromkeys(["value", "stream", "later_answer"], str)
    | dict.fromkeys(["stub", "hold", "part", "watch", "early_signal"], _key_of_ident)
    | dict.fromkeys(["ask", "spend"], str)
    | dict.fromkeys(["limit", "grant", "line_up"], former_key)
    | dict.fromkeys(["recalled", "await_permit", "give_permit", "pass_permit"], lambda _: LIMITER_KEY)
    | dict.fromkeys(["count_attempts", "slow"], lambda _: LIMITER_KEY)
)


class _Unread(NamedTuple):
    source: int
    message: Outgoing
    fault: str | None = None

    @property
    def key(self) -> str:
        return str(self.message.properties.get("headers", {}).get(KEY_HEADER, self.message.key))


class Repartitioning:
    def __init__(self, before: int, after: int) -> None:
        self._before = before
        self._after = after
        self._changes: list[list[Change]] = [[] for _ in range(after)]
        self._serial = 0
        self.lots = LotMoves(after)
        self._all_paused = False
        self._minutes: dict[int, int] = {}
        self._numbered: list[tuple[int, str, Any]] = []
        self._endings: list[tuple[int, list[str], str, int]] = []
        self._details: dict[str, str] = {}
        self._tokens: list[tuple[str, str]] = []
        # Oldest first. With a disturbed ring, what is at home was sent before what was being forwarded
        # there, and that before what had yet to be.
        self._carried: list[_Unread] = []
        self._at_home: list[_Unread] = []
        self._on_the_way: list[_Unread] = []
        self._later: list[_Unread] = []
        self._passed: list[Change] = []
        self._job_names: set[str] = set()
        self._moved: set[str] = set()
        self._old_backlogs: set[int] = set()

    def snapshots(self, records: Iterable[Change]) -> list[list[Change]]:
        """Each new partition's first snapshot, from the progress log's records."""
        for kind, *fields in records:
            if kind == "state":
                self._take_change(*fields)
            elif kind == "move":
                self._moved.add(fields[0])
            elif kind == "taken":
                source, message, fault, *refusal = fields
                if refusal and source not in self._old_backlogs:
                    fault = fault or refusal[0]
                self._take_unread(_Unread(source, read_outgoing(message), fault))
        self._changes_for(LIMITER_KEY).extend(self._passed)
        for changes in self._changes:
            changes.append(("know_jobs", sorted(self._job_names)))
        self._assign_numbered()
        self._assign_endings()
        self._assign_unread()
        return [[("serial", self._serial), ("pause_all", self._all_paused), *changes] for changes in self._changes]

    def _changes_for(self, key: str) -> list[Change]:
        return self._changes[partition_of(key, self._after)]

    def _take_change(self, source: int, change: Sequence[Any]) -> None:
        match change:
            case ["ask", key, _, ask, _, _, _, turn] if turn:
                # The limiter may still name an earlier holder, whose key could move to another partition.
                self._passed.append(("pass_permit", read_ask(ask).token, key, read_ask(ask).job_id, turn))
                self._changes_for(key).append(change)
            case [name, subject, *_] if name in _KEY_OF:
                self._changes_for(_KEY_OF[name](subject)).append(change)
            case [name, *_] if name in LOT_CHANGES:
                for partition, moved in self.lots.take(source, change):
                    self._changes[partition].append(moved)
            case ["bulk_cancel", *_]:
                raise JournalError(
                    "A cancel by filter is under way. Start a worker, and let it read its backlog first."
                )
            case ["know_jobs", names]:
                self._job_names.update(names)
            case ["serial", last]:
                self._serial = max(self._serial, last)
            case ["pause_all", paused]:
                self._all_paused |= paused
            case ["old_backlog", _]:
                self._old_backlogs.add(source)
            case ["minute", minute]:
                self._minutes[source] = minute
            case ["endings", idents, state, generation, minute]:
                self._endings.append((minute - self._minutes[source], idents, state, generation))
            case ["token", ident, token, _]:
                self._tokens.append((ident, token))
            case ["details", details]:
                self._details.update(details)
            case ["inquire", _, inquiry]:
                self._numbered.append((partition_of(inquiry[1], self._after), "inquire", inquiry))
            case ["send", _, message] if message[0] in ("jobs", "control"):
                self._on_the_way.append(_Unread(source, read_outgoing(message)))
            case ["send", _, message] if message[0] == "outcome_bundle":
                self._take_outcomes(read_bundle(read_outgoing(message)))
            case ["send", _, message]:
                self._numbered.append((source % self._after, "send", message))
            case ["carry", message, fault]:
                self._carried.append(_Unread(source, read_outgoing(message), fault))
            case _:
                raise JournalError(
                    f'This inturn cannot move a "{change[0]}" record. Resize with the workers\' version.'
                )

    def _take_outcomes(self, rows: list[OutcomeRow]) -> None:
        """They go with their keys, or a key's later outcomes could overtake them."""
        by_partition: dict[int, list[OutcomeRow]] = {}
        for row in rows:
            by_partition.setdefault(partition_of(row[1], self._after), []).append(row)
        for partition, moved in by_partition.items():
            self._numbered.append((partition, "send", write_outgoing(write_bundle(moved))))

    def _take_unread(self, unread: _Unread) -> None:
        is_home = not unread.key or partition_of(unread.key, self._before) == unread.source
        (self._at_home if is_home and unread.message.to not in self._moved else self._later).append(unread)

    def _assign_numbered(self) -> None:
        # Each old partition counted for itself, so their serials may clash. Fences and the serials of
        # stubs stay, as messages in the broker quote them; they only have to differ within a key.
        for partition, name, fields in self._numbered:
            self._serial += 1
            self._changes[partition].append((name, self._serial, fields))

    def _assign_endings(self) -> None:
        # Each had its own clock too. What carries over is how long ago a job ended.
        now = max(self._minutes.values(), default=0)
        for changes in self._changes:
            changes.append(("minute", now))
        for ident, token in self._tokens:
            self._changes_for(_key_of_ident(ident)).append(("token", ident, token, now))
        for ago, idents, state, generation in sorted(self._endings, key=itemgetter(0)):
            batches: dict[int, list[str]] = {}
            homes = partitions_of(map(_key_of_ident, idents), self._after)
            for ident in idents:
                batches.setdefault(homes[_key_of_ident(ident)], []).append(ident)
            for partition, batch in batches.items():
                details = [(ident, self._details[ident]) for ident in batch if ident in self._details]
                self._changes[partition] += [("endings", batch, state, generation, now + ago), ("details", details)]

    def _assign_unread(self) -> None:
        for_all: list[Change] = []
        for unread in self._unread():
            change = ("carry", write_outgoing(unread.message), unread.fault)
            if unread.key:
                self._changes_for(unread.key).append(change)
                continue
            message = unread.message
            event = read_event(Delivery(0, False, message.key, message.body, PROPERTIES.read(message.properties)), 0)
            if isinstance(event, Asked) and isinstance(event.request, PauseApp):
                # Every old partition has a copy. New ones have none, so all start with the first one's.
                if unread.source == 0:
                    for_all.append(change)
                elif unread.source < self._after:
                    self._changes[unread.source].append(change)
            elif not isinstance(event, FromWorker):  # Probes and renewals ended with their partition.
                self._changes[unread.source % self._after].append(change)
        for changes in self._changes:
            changes[:0] = for_all

    def _unread(self) -> Iterator[_Unread]:
        return chain(self._carried, self._at_home, self._on_the_way, self._later)
