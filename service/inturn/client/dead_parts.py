"""Dead letters that were too large for the broker, and so are in the queue in parts."""

from inturn.wire.envelope import Delivery
from inturn.wire.parts import Joiner, read_label


class LetterParts:
    def __init__(self) -> None:
        self._joiner = Joiner()
        self._incomplete: dict[str, list[Delivery]] = {}
        self._tags: dict[int, list[int]] = {}

    def join(self, deliveries: list[Delivery], *, are_last: bool) -> list[Delivery]:
        """The letters that these complete. At the end, parts that belong to none are shown as they are."""
        letters = []
        for delivery in deliveries:
            label = read_label(delivery.properties.headers)
            if label:
                self._incomplete.setdefault(label.message, []).append(delivery)
            if whole := self._joiner.add(delivery):
                letters.append(whole)
                if label:
                    self._tags[whole.tag] = [part.tag for part in self._incomplete.pop(label.message)]
        return [*letters, *(part for parts in self._incomplete.values() for part in parts)] if are_last else letters

    def tags_of(self, letter: Delivery) -> list[int]:
        return self._tags.get(letter.tag, [letter.tag])
