"""Run generated jobs through crashes, handovers and cancels, and count the right, the wrong and the stopped."""

import argparse
import logging
import sys
import time
from collections import Counter
from contextlib import nullcontext
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import structlog

from tests.replay import saving
from tests.replay.batches import Batch, batches_of
from tests.replay.mutants import MUTANTS
from tests.replay.programs import BATCH, DETERMINISTIC, VARYING, generate, is_varying

WORDS = ("right", "wrong", "stopped")


def read_options():
    parser = argparse.ArgumentParser("python -m tests.replay", description=__doc__)
    add = parser.add_argument
    add("--first", type=int, default=0, help="the first seed")
    add("--count", type=int, default=1, help="with 1, the program and its trail are printed")
    add("--processes", type=int, default=1)
    add("--examples", type=int, default=20, help="how many failures to print")
    add("--mutant", choices=MUTANTS, help="take this safeguard out")
    add("--save", type=Path, metavar="FILE", help="stop the deterministic batches in mid-flight, and write them here")
    add("--resume", type=Path, metavar="FILE", help="finish and judge them; --first alone picks one seed's story")
    options = parser.parse_args()
    if options.first < 0 or options.count < 1 or options.processes < 1:
        parser.error("--first must be at least 0, and --count and --processes at least 1")
    options.all_saved = options.resume and not any(word.startswith(("--first", "--count")) for word in sys.argv)
    options.tells_story = options.count == 1 and not options.all_saved
    return options


def silence():
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.CRITICAL))
    # It tells of each failed task that a program left behind.
    logging.getLogger("asyncio").disabled = True


def judge(options, work):
    """For each seed that was asked for: its kind, its verdict, whether that will do, what to print, and its faults."""
    with MUTANTS[options.mutant]() if options.mutant else nullcontext():
        batch, verdicts = saving.resume(work) if options.resume else (batch := Batch(work), batch.run())
    tell = batch.story if options.tells_story else str
    return [
        (generate(verdict.seed).kind, verdict.word, verdict.is_acceptable, tell(verdict), verdict.faults)
        for verdict in verdicts
        if options.all_saved or 0 <= verdict.seed - options.first < options.count
    ]


def each_result(function, work, processes):
    if processes == 1:
        yield from map(function, work)
    else:
        with get_context("fork").Pool(processes) as pool:
            yield from pool.imap(function, work)


def main():
    options, started = read_options(), time.monotonic()
    silence()
    numbers = batches_of(options.first, options.count)
    if options.save:
        numbers = [number for number in numbers if not is_varying(number * BATCH)]
        options.save.write_text("".join(f"{line}\n" for line in each_result(saving.save, numbers, options.processes)))
        print(f"Saved {len(numbers) * BATCH:,} jobs on Python {sys.version.split()[0]}.")
        return 0
    work = options.resume.read_text().splitlines() if options.resume else numbers
    counts, rules, failures = Counter(), Counter(), 0
    for results in each_result(partial(judge, options), work, options.processes):
        for kind, word, is_acceptable, text, faults in results:
            counts[kind, word] += 1
            rules.update({fault.partition(":")[0] for fault in faults})
            failures += not is_acceptable
            if options.tells_story or (not is_acceptable and failures <= options.examples):
                print(text, flush=True)
    print(f"\n{'':10}", *(f"{word:>9}" for word in WORDS))
    for kind in (*DETERMINISTIC, *VARYING):
        print(f"{kind:10}", *(f"{counts[kind, word]:9,}" for word in WORDS), "  may stop" * (kind in VARYING))
    if rules:
        print("Jobs by broken rule:", ", ".join(f"{rule} {count:,}" for rule, count in rules.most_common()))
    seconds = time.monotonic() - started
    print(f"{failures:,} of {counts.total():,} failed, in {seconds:.0f} s on Python {sys.version.split()[0]}.")
    return int(failures > 0 or not counts)


if __name__ == "__main__":
    sys.exit(main())
