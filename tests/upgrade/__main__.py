"""Upgrade from the last release under load, and check that nothing was lost, reordered or repeated."""

import argparse
import asyncio
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from inturn.dev.broker import EmbeddedBroker
from tests.chaos.__main__ import EXAMPLES, positive, print_counts
from tests.upgrade.releases import NotInClone
from tests.upgrade.upgrade import LARGE, Size, Upgrade


def main():
    parser = argparse.ArgumentParser("python -m tests.upgrade", description=__doc__)
    for name, default in asdict(LARGE).items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=positive, default=default, help="default: %(default)s")
    size = Size(**vars(parser.parse_args()))
    folder, passed = Path(tempfile.mkdtemp(prefix="inturn-upgrade-")), False
    try:
        with EmbeddedBroker() as broker:
            upgrade = Upgrade(size, broker, "upgraded", folder)
            asyncio.run(upgrade.run())
        judge = upgrade.judge
        print_counts("Work", dict(sorted(judge.counts.items())))
        print_counts("Jobs that went from the old release to the new", judge.crossed())
        for kind, details in judge.faults.items():
            print(f"\n{len(details):,} {kind}, such as:", *details[:EXAMPLES], sep="\n  ")
        passed = not judge.faults
        print("\nPassed." if passed else "\nFAILED.")
    except NotInClone as error:
        print(error)
    finally:
        if passed:
            shutil.rmtree(folder)
        else:
            print(f"The records and logs are in {folder}")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
