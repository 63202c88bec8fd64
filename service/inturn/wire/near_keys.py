"""Which known keys someone may have meant who typed one that is unknown."""

import re
import unicodedata
from collections.abc import Collection

MAX_NEAR = 5
_MOST_EDITS = 2
# Of the closest by edits, this many are checked for being the same but for spelling.
_CANDIDATES = 200
_WORDS = re.compile(r"[^\W\d_]+|\d+")


def looks_alike(key: str, other: str) -> bool:
    """Whether they differ only in case, spaces, punctuation or leading zeros."""
    return bool(words := _words(key)) and words == _words(other)


def nearest(key: str, known: Collection[str]) -> list[str]:
    """Those that look alike, or else those with the fewest edits."""
    # It takes long to import, and most processes never come here.
    from rapidfuzz import distance, process, utils

    found = process.extract(
        key,
        known,
        scorer=distance.OSA.distance,
        processor=utils.default_process,
        limit=_CANDIDATES,
        score_cutoff=_MOST_EDITS + 2,
    )
    edits = {other: count for other, count, _ in found if other != key}
    fewest = min([*edits.values(), _MOST_EDITS, len(key) // 3])
    alike = [other for other in edits if looks_alike(key, other)]
    return sorted(alike or (other for other, count in edits.items() if count <= fewest))[:MAX_NEAR]


def did_you_mean_key(near: list[str]) -> str:
    return " Did you mean " + " or ".join(f'"{key}"' for key in near) + "?" if near else ""


def _words(key: str) -> list[str]:
    return [word.lstrip("0") for word in _WORDS.findall(unicodedata.normalize("NFKC", key).casefold())]
