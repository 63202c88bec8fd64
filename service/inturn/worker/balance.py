"""Who should own which partition. The broker keeps ownership safe, so this only has to be roughly right."""

from collections.abc import Collection, Mapping
from itertools import islice


def share_of(worker: str, owned: Mapping[str, Collection[int]], partitions: int) -> set[int]:
    """Workers with the same view get shares that fit together, and that move as few partitions as they can."""
    workers = sorted(owned)
    even, spare = divmod(partitions, len(workers))
    quotas = {name: even + (rank < spare) for rank, name in enumerate(workers)}
    free = dict.fromkeys(range(partitions))
    shares: dict[str, list[int]] = {}
    for name in workers:
        shares[name] = sorted(number for number in owned[name] if number in free)[: quotas[name]]
        for number in shares[name]:
            del free[number]
    unclaimed = iter(free)
    for name in workers:
        shares[name] += islice(unclaimed, quotas[name] - len(shares[name]))
    return set(shares[worker])
