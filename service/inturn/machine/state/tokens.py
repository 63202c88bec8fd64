"""The tokens of the latest submits that replace a job, and of signals. One that comes again is a resend."""

from collections import OrderedDict
from collections.abc import Iterator

from inturn.machine.state.changes import Part, journaled
from inturn.wire.journal import Change
from inturn.wire.limits import REMEMBERED_IDS


class Tokens(Part):
    def __init__(self, log: list[Change]) -> None:
        super().__init__(log)
        self.seen: OrderedDict[tuple[str, str], int] = OrderedDict()
        """By ident and token, oldest first: the minute in which it came."""
        self.latest: dict[str, str] = {}
        """By ident."""

    @journaled("token")
    def add(self, ident: str, token: str, minute: int) -> None:
        self.seen.pop((ident, token), None)
        self.seen[ident, token], self.latest[ident] = minute, token
        if len(self.seen) > REMEMBERED_IDS:
            self._drop_oldest()

    @journaled("untoken")
    def forget_before(self, minute: int) -> None:
        while next(iter(self.seen.values()), minute) < minute:
            self._drop_oldest()

    def snapshot(self) -> Iterator[Change]:
        return (("token", ident, token, minute) for (ident, token), minute in list(self.seen.items()))

    def _drop_oldest(self) -> None:
        (ident, token), _ = self.seen.popitem(last=False)
        if self.latest[ident] == token:
            del self.latest[ident]
