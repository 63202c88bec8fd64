"""The partition that RabbitMQ's consistent-hash exchange picks for a key.

The broker promises no stable mapping, so owners check every key against this one. It follows the
plugin: Erlang's phash2 of the key seeds an exs1024 generator, which drives a jump consistent hash.

That is some 200 integer operations a key. So the keys share them: each has a 128-bit lane in one long
integer, which leaves room for the carries, shifts and products of its 64-bit words.
"""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import count
from struct import pack, unpack

PROBE_PREFIX = "inturn.ring."

_BLOCK_BYTES = 12
_SEEDING_FACTOR = 2685821657736338717


@lru_cache(maxsize=1 << 15)
def partition_of(key: str, partitions: int) -> int:
    return partitions_of([key], partitions)[key]


def partitions_of(keys: Iterable[str], partitions: int) -> dict[str, int]:
    by_blocks: dict[int, dict[str, bytes]] = {}
    for key in keys:
        data = key.encode()
        by_blocks.setdefault(len(data) // _BLOCK_BYTES + 1 if data else 0, {})[key] = data
    found: dict[str, int] = {}
    for blocks, group in by_blocks.items():
        ones = int.from_bytes((1).to_bytes(16, "little") * len(group), "little")
        draws = _draws(_jenkins_hashes(list(group.values()), blocks, ones), len(group), ones)
        found.update(zip(group, _jump(draws, len(group), partitions), strict=True))
    return found


@lru_cache(maxsize=4)
def probe_keys(places: int) -> tuple[str, ...]:
    """A key for each place on a ring of this size. On a smaller ring, those whose place is left keep it."""
    found: dict[int, str] = {}
    keys = (f"{PROBE_PREFIX}{number}" for number in count())
    while len(found) < places:
        key = next(keys)
        found.setdefault(partition_of(key, places), key)
    return tuple(found[place] for place in range(places))


def _jenkins_hashes(keys: list[bytes], blocks: int, ones: int) -> int:
    low_32 = 0xFFFFFFFF * ones
    # Added before a subtraction, so that no lane borrows from the next.
    spare = ones << 34
    a = b = 0x9E3779B9 * ones
    c = 0x08D12E65 * ones
    for number in range(blocks):
        start, end = number * _BLOCK_BYTES, (number + 1) * _BLOCK_BYTES
        block = int.from_bytes(pack("12s4x" * len(keys), *[key[start:end] for key in keys]), "little")
        third = block >> 64 & low_32
        if number == blocks - 1:
            # The low byte of the last word is given to the length.
            third = (third << 8) + int.from_bytes(pack("<" + "I12x" * len(keys), *map(len, keys)), "little")
        a, b, c = a + (block & low_32), b + (block >> 32 & low_32), c + third & low_32
        for right, left, last in ((13, 8, 13), (12, 16, 5), (3, 10, 15)):
            a = (a + spare - b - c ^ c >> right) & low_32
            b = (b + spare - c - a ^ a << left) & low_32
            c = (c + spare - a - b ^ b >> last) & low_32
    return c


def _draws(digests: int, lanes: int, ones: int) -> Iterator[tuple[int, ...]]:
    """Each lane's first random number of 64 bits, then each one's second, and so on."""
    low_21, low_64 = 0x1FFFFF * ones, 0xFFFFFFFFFFFFFFFF * ones
    seed = (digests & low_21) + ones
    state = (seed * 2097131 & low_21) << 43 | (seed * 2097133 & low_21) << 22 | (seed * 2097143 & low_21) << 1 | ones
    states = []
    for _ in range(16):
        state ^= state >> 12 & low_64
        state ^= state << 25 & low_64
        state ^= state >> 27 & low_64
        states.append(state)
    words = [states.pop() * _SEEDING_FACTOR & low_64]
    while True:
        # The generator has 16 words, and few keys get as far as using one twice.
        word = states.pop() * _SEEDING_FACTOR & low_64 if states else words[-16]
        word ^= word << 31 & low_64
        words.append((words[-1] ^ words[-1] >> 30 ^ word ^ word >> 11) & low_64)
        yield unpack(f"<{2 * lanes}Q", (words[-1] * 1181783497276652981).to_bytes(16 * lanes, "little"))[::2]


def _jump(draws: Iterator[tuple[int, ...]], lanes: int, partitions: int) -> list[int]:
    places, jumping = [0] * lanes, list(range(lanes))
    while jumping:
        draw, jumped, jumping = next(draws), jumping, []
        for lane in jumped:
            if (following := (places[lane] + 1) / (draw[lane] * 2.0**-64)) < partitions:
                places[lane] = int(following)
                jumping.append(lane)
    return places
