from inturn.partition.pace import MOST_PACED_MS, WINDOW_MS, ReadPace, WindowCount


def test_only_a_busy_partition_of_a_fast_worker_reads_no_faster_than_it_starts():
    starts = WindowCount()
    busy, quiet = ReadPace(starts), ReadPace(starts)
    busy.count_starts(20, 0)
    assert not busy.should_wait(WINDOW_MS)

    busy.count_starts(500, WINDOW_MS)
    quiet.count_starts(1, WINDOW_MS)
    now = 2 * WINDOW_MS
    busy.count_starts(50, now)
    assert not busy.should_wait(now)
    for pace in (busy, quiet):
        pace.count_reads(50, now)
    assert (busy.should_wait(now), quiet.should_wait(now)) == (True, False)
    assert not busy.should_wait(now + 2 * WINDOW_MS)


def test_reading_waits_for_only_a_moment_of_each_backlog():
    pace = ReadPace(WindowCount())

    def waits(now):
        pace.count_starts(500, now)
        pace.count_reads(500, now)
        return pace.should_wait(now)

    for began in (0, 60_000):
        waited = [now for now in range(began, began + 30_000, WINDOW_MS) if waits(now)]
        assert 0 < waited[-1] - began <= MOST_PACED_MS
