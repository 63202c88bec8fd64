"""Run inturn and its peers on the same work, and write the tables and chart of docs/benchmarks.md."""

import argparse
import json
import math
import os
import signal
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

from bench import chart, report
from bench.cases import CASES
from bench.contenders import CONTENDERS
from bench.runner import run_case
from bench.servers import Servers
from bench.trial import BASELINE, CHECKOUT


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
    return float(text)


def parse_options() -> argparse.Namespace:
    cases, contenders = [case.name for case in CASES], [contender.name for contender in CONTENDERS]
    # The long cases go last, since the broker is still writing for a while after them.
    usual = [case.name for case in sorted(CASES, key=lambda case: case.runs == 1) if case.by_default]
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("--cases", nargs="+", choices=cases, default=usual, help="in this order; each replaces its stored result")
    add("--only", choices=("timed", "untimed"), help="of those cases; untimed ones may share the cores with other work")
    add("--contenders", nargs="+", choices=contenders, default=contenders)
    add("--runs", type=int, help="of each contender in each case (default: 3, or 1 for the long cases)")
    add("--scale", type=positive, default=1, help="share of the jobs; a scaled run is stored only with --out")
    add("--cap", type=positive, help="seconds per run (submit takes half), not each contender's own cap")
    add("--baseline", default=BASELINE, metavar="COMMIT", help="for the case of that name, whose runs are pairs")
    add("--out", type=Path, help="folder for benchmarks.json, .md and .svg (default: docs)")
    add("--report-only", action="store_true", help="rewrite the tables and chart from the stored results")
    options = parser.parse_args()
    if options.runs is not None and options.runs < 1:
        parser.error("--runs must be at least 1")
    if options.out is None and options.scale == 1 and options.baseline == BASELINE:
        options.out = CHECKOUT / "docs"
    return options


def publish(folder: Path, fresh: dict[str, report.Result]) -> None:
    """Merge fresh results into the stored ones, and rewrite the page and chart from them all."""
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(Path(tempfile.gettempdir(), f"inturn-bench-{os.getuid()}.lock")):  # runs may go side by side
        write_results(folder, fresh)


def write_results(folder: Path, fresh: dict[str, report.Result]) -> None:
    store = folder / "benchmarks.json"
    stored = (json.loads(store.read_text()) if store.exists() else {}) | fresh
    store.write_text(json.dumps(stored, indent=1) + "\n")
    results = [(case, stored[case.name]) for case in CASES if case.name in stored]
    (folder / "benchmarks.svg").write_text(chart.draw(results), encoding="utf-8")
    sections = {
        "chart": "![Jobs a second from submit to end, for inturn and its peers](benchmarks.svg)",
        "contenders": report.contenders_section(stored.values()),
        **{case.name: report.section(case, result) for case, result in results},
    }
    report.write_sections(folder / "benchmarks.md", sections)


def main() -> int:
    options = parse_options()
    if options.report_only:
        publish(options.out or CHECKOUT / "docs", {})
        return 0
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are ended too
    failed = False
    with Servers() as servers:
        for case in map({case.name: case for case in CASES}.__getitem__, options.cases):
            if options.only and case.timed != (options.only == "timed"):
                continue
            contenders = [c for c in CONTENDERS if c.name in options.contenders and c.takes_part_in(case.name)]
            if not contenders:
                print(f"{case.name}: skipped, as none of these contenders takes part", file=sys.stderr)
                continue
            runs = options.runs or case.runs
            for result in run_case(case, contenders, servers, runs, options.scale, options.cap, options.baseline):
                if options.out:
                    publish(options.out, {case.name: result})
            print(f"\n{report.section(case, result)}\n", flush=True)
            failed |= any(entry["failures"] for entry in result["contenders"].values())
    return int(failed)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
