from inturn.partition.pace import WINDOW_MS, ReadPace, WindowCount


def test_only_a_busy_partition_of_a_fast_worker_reads_no_faster_than_it_starts():
    starts = WindowCount()
    busy, quiet = ReadPace(starts), ReadPace(starts)
    busy.count_starts(20, 0)
    assert not busy.has_read_enough(WINDOW_MS)

    busy.count_starts(500, WINDOW_MS)
    quiet.count_starts(1, WINDOW_MS)
    now = 2 * WINDOW_MS
    busy.count_starts(50, now)
    assert not busy.has_read_enough(now)
    for pace in (busy, quiet):
        pace.count_reads(50, now)
    assert (busy.has_read_enough(now), quiet.has_read_enough(now)) == (True, False)
    assert not busy.has_read_enough(now + 2 * WINDOW_MS)
