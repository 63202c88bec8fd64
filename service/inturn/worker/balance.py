"""How the partitions are shared among the workers."""

from collections.abc import Collection, Mapping
from itertools import islice
from typing import NamedTuple


class Standing(NamedTuple):
    owned: Collection[int]
    size: int | None
    """Its slots. A worker of format 1 does not say."""


def share_of(worker: str, workers: Mapping[str, Standing], partitions: int) -> set[int]:
    """Workers with the same view get shares that fit together, and that move as few partitions as they can.

    The broker keeps ownership safe, so this only has to be roughly right.
    """
    names, quotas = sorted(workers), _quotas(workers, partitions)
    free = dict.fromkeys(range(partitions))
    shares: dict[str, list[int]] = {}
    for name in names:
        shares[name] = sorted(number for number in workers[name].owned if number in free)[: quotas[name]]
        for number in shares[name]:
            del free[number]
    unclaimed = iter(free)
    for name in names:
        shares[name] += islice(unclaimed, quotas[name] - len(shares[name]))
    return set(shares[worker])


def _quotas(workers: Mapping[str, Standing], partitions: int) -> dict[str, int]:
    """Each partition goes to the worker that then has the most slots for each, so that the slowest ends soonest."""
    is_even = not all(each.size for each in workers.values())
    sizes = {name: 1 if is_even else workers[name].size or 1 for name in sorted(workers)}
    total = sum(sizes.values())
    quotas = {name: partitions * size // total for name, size in sizes.items()}
    for _ in range(partitions - sum(quotas.values())):
        quotas[max(sizes, key=lambda name: sizes[name] / (quotas[name] + 1))] += 1
    return quotas
