"""The permits that this partition's jobs have asked for, or hold."""

from collections.abc import Iterator
from dataclasses import dataclass

from inturn.machine.state.changes import Part, journaled, journals_itself
from inturn.machine.state.lanes import NORMAL
from inturn.wire.journal import Change
from inturn.wire.permits import JOB_SLOT, OWN_LIMIT, Ask, Need, read_ask, write_ask

# Format 1 does not say what the concurrency is. A job that has not begun asks anew.
_UNKNOWN_CONCURRENCY = 2**59


@dataclass(slots=True)
class Claim:
    ask: Ask
    slot: str
    signal: str
    """What its run calls it. Empty if that need not know of it."""
    lasting: bool
    granted: bool
    turn: int
    spent: bool = False
    """Its attempt has begun, and counts toward its rates."""

    @property
    def can_be_asked_again(self) -> bool:
        """Not with a concurrency that is unknown, since the limiter goes by the latest that it was asked for."""
        return not self.granted and all(need.most != _UNKNOWN_CONCURRENCY for need in self.ask.needs)


class Claims(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.by_key: dict[str, dict[str, Claim]] = {}
        """And then by slot."""
        self.by_token: dict[str, Claim] = {}

    def get(self, key: str, slot: str) -> Claim | None:
        return self.by_key[key].get(slot) if key in self.by_key else None

    def granted_to(self, key: str) -> dict[str, str]:
        """By slot, the signals of the permits that the key's run has to hear of."""
        claims = (claim for claim in self.by_key.get(key, {}).values() if claim.granted and claim.signal)
        return {claim.slot: claim.signal for claim in claims if not (claim.spent and claim.slot == JOB_SLOT)}

    @journals_itself("ask", None, None, read_ask)
    def add(self, key: str, slot: str, ask: Ask, signal: str, lasting: bool, granted: bool, turn: int) -> None:
        self._log.append(("ask", key, slot, write_ask(ask), signal, lasting, granted, turn))
        self._put(Claim(ask, slot, signal, lasting, granted, turn))

    @journaled("permit")
    def grant(self, key: str, slot: str) -> None:
        self.by_key[key][slot].granted = True

    @journaled("spend")
    def spend(self, key: str, slot: str) -> None:
        self.by_key[key][slot].spent = True

    @journals_itself("unask")
    def drop(self, key: str, slot: str) -> None:
        self._log.append(("unask", key, slot))
        self._remove(key, slot)

    @journaled("claim")
    def _add_of_format_1(self, key: str, job_id: str, name: str, token: str, counted: bool, granted: bool) -> None:
        needs = (Need(f"{OWN_LIMIT}{name}", "", _UNKNOWN_CONCURRENCY, 0),) if counted else ()
        self._put(Claim(Ask(token, key, job_id, name, None, NORMAL, needs), JOB_SLOT, "", True, granted, 0))

    @journaled("unclaim")
    def _drop_of_format_1(self, key: str) -> None:
        self._remove(key, JOB_SLOT)

    def snapshot(self) -> Iterator[Change]:
        changes: list[Change] = []
        for key, claims in self.by_key.items():
            for slot, each in claims.items():
                changes.append(
                    ("ask", key, slot, write_ask(each.ask), each.signal, each.lasting, each.granted, each.turn)
                )
                if each.spent:
                    changes.append(("spend", key, slot))
        return iter(changes)

    def _put(self, claim: Claim) -> None:
        claims = self.by_key.setdefault(claim.ask.key, {})
        if earlier := claims.get(claim.slot):
            self.by_token.pop(earlier.ask.token, None)
        claims[claim.slot] = self.by_token[claim.ask.token] = claim

    def _remove(self, key: str, slot: str) -> None:
        claims = self.by_key[key]
        self.by_token.pop(claims.pop(slot).ask.token, None)
        if not claims:
            del self.by_key[key]
