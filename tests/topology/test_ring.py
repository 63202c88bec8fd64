from random import Random

import pytest

from inturn.machine.events import read_event
from inturn.partition.routing import RoutingCheck
from inturn.wire.envelope import Delivery, Properties
from inturn_topology import partition_of, partitions_of


def keys_of_every_length(seed):
    rng = Random(seed)
    return ["".join(rng.choices("\0\x7fab0", k=length)) for length in range(256) for _ in range(4)] + ["é", "漢" * 85]


@pytest.mark.parametrize("partitions", [1, 2, 16, 256, 10**9])
def test_a_key_has_the_same_partition_among_others_as_alone(partitions):
    keys = keys_of_every_length(partitions)
    assert partitions_of(keys, partitions) == {key: partition_of(key, partitions) for key in keys}


def test_strays_are_told_from_the_rest_in_bounded_memory():
    strays, found = RoutingCheck(0, 256), []
    deliveries = [Delivery(n, False, f"key {n}", b'{"job":"a","id":"b"}', Properties()) for n in range(5_000)]
    for place, delivery in enumerate(deliveries):
        found.append(strays.is_misrouted(read_event(delivery, 0), deliveries[place : place + 100]))
        assert len(strays.placed) < 500
    assert found == [partition_of(delivery.key, 256) != 0 for delivery in deliveries]
    assert False in found
