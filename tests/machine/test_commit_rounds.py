"""How a worker's partitions share their trips to the broker."""

import asyncio

from inturn.partition.rounds import CommitRounds
from tests.support.signals import PATIENCE


def commit(rounds, partition, sent):
    if rounds.allow(lambda: commit(rounds, partition, sent)):
        rounds.sent(partition)
        sent.append(partition)


async def test_commits_wait_for_the_round_under_way_and_then_go_together(monkeypatch):
    monkeypatch.setattr("inturn.partition.rounds._LONGEST_SECONDS", 3600)
    rounds, sent = CommitRounds(), []
    for partition in "ab":
        commit(rounds, partition, sent)
    await asyncio.sleep(0)
    for partition in "cd":
        commit(rounds, partition, sent)

    rounds.came_back("a")
    assert sent == ["a", "b"]
    rounds.came_back("b")
    assert sent == ["a", "b", "c", "d"]


async def test_a_lone_partition_never_waits():
    rounds, sent = CommitRounds(), []
    for _ in range(3):
        commit(rounds, "a", sent)
        await asyncio.sleep(0)
        rounds.came_back("a")

    assert sent == ["a"] * 3


async def test_a_journal_that_never_answers_holds_up_one_round_only():
    rounds, sent, opened = CommitRounds(), [], asyncio.Event()
    commit(rounds, "silent", sent)
    await asyncio.sleep(0)
    if not rounds.allow(opened.set):
        await asyncio.wait_for(opened.wait(), PATIENCE)
    await asyncio.sleep(0)

    commit(rounds, "a", sent)
    assert sent == ["silent", "a"]
