"""The partition that RabbitMQ's consistent-hash exchange picks for a key.

The broker promises no stable mapping, so owners check every key against this one. It follows the
plugin: Erlang's phash2 of the key seeds an exs1024 generator, which drives a jump consistent hash.
"""

from functools import cache, lru_cache
from itertools import count
from struct import Struct, iter_unpack

_32 = 0xFFFFFFFF
_64 = 0xFFFFFFFFFFFFFFFF
_21 = 0x1FFFFF
_SEEDING_FACTOR = 2685821657736338717
_sixteen_words = Struct(">16Q").unpack


@lru_cache(maxsize=1 << 15)
def partition_of(key: str, partitions: int) -> int:
    states = _seeding_states(_jenkins_hash(key.encode()))
    partition, position, previous = 0, 0, states[0] * _SEEDING_FACTOR & _64
    words = [previous]
    while True:
        position += 1
        # The generator has 16 words, and few keys get as far as using one twice.
        word = states[position] * _SEEDING_FACTOR & _64 if position < 16 else words[position - 16]
        word ^= word << 31 & _64
        previous ^= previous >> 30 ^ word ^ word >> 11
        words.append(previous)
        draw = (previous * 1181783497276652981 & _64) / 18446744073709551616
        following = int((partition + 1) / draw)
        if following >= partitions:
            return partition
        partition = following


@lru_cache(maxsize=4)
def witnesses(places: int) -> tuple[str, ...]:
    """A key for each place on a ring of this size. On a smaller ring, those whose place is left keep it."""
    found: dict[int, str] = {}
    keys = (f"inturn.ring.{number}" for number in count())
    while len(found) < places:
        key = next(keys)
        found.setdefault(partition_of(key, places), key)
    return tuple(found[place] for place in range(places))


def _jenkins_hash(data: bytes) -> int:
    a = b = 0x9E3779B9
    c = 0x08D12E65
    if not data:
        return c
    blocks = list(iter_unpack("<III", data + bytes(12 - len(data) % 12)))
    # The low byte of the last word is given to the length.
    x, y, z = blocks[-1]
    blocks[-1] = x, y, (z << 8) + len(data)
    for x, y, z in blocks:
        b += y
        c = c + z & _32
        a = (a + x - b - c ^ c >> 13) & _32
        b = (b - c - a ^ a << 8) & _32
        c = (c - a - b ^ b >> 13) & _32
        a = (a - b - c ^ c >> 12) & _32
        b = (b - c - a ^ a << 16) & _32
        c = (c - a - b ^ b >> 5) & _32
        a = (a - b - c ^ c >> 3) & _32
        b = (b - c - a ^ a << 10) & _32
        c = (c - a - b ^ b >> 15) & _32
    return c


def _seeding_states(digest: int) -> tuple[int, ...]:
    seed = (digest & _21) + 1
    word = (seed * 2097131 & _21) << 43 | (seed * 2097133 & _21) << 22 | (seed * 2097143 & _21) << 1 | 1
    states = 0
    for table, byte in zip(_seeding_tables(), word.to_bytes(8, "little")):  # noqa: B905
        states ^= table[byte]
    return _sixteen_words(states.to_bytes(128))


@cache
def _seeding_tables() -> list[list[int]]:
    """Seeding only shifts and XORs, so each byte of the seed adds its own part to all 16 states."""
    tables = []
    for first_bit in range(0, 64, 8):
        table = [0]
        for bit in range(first_bit, first_bit + 8):
            word, states = 1 << bit, 0
            for place in range(16):
                word ^= word >> 12
                word ^= word << 25 & _64
                word ^= word >> 27
                states |= word << 64 * place
            table += [entry ^ states for entry in table]
        tables.append(table)
    return tables
