"""The source of the last release, from git, and how a process is made to import it."""

import os
import subprocess

from tests.support.processes import ROOT

RELEASED = "ac5efcd"
OLD, NEW = 1, 2
"""The journal formats of that release and of this checkout, by which records tell the two apart."""

_SOURCE_FOLDERS = ("service", "topology")


class NotInClone(Exception):
    pass


def check_out(folder):
    command = ["git", "archive", RELEASED, *_SOURCE_FOLDERS]
    try:
        archive = subprocess.run(command, cwd=ROOT, capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        raise NotInClone(f"This needs git and the commit {RELEASED}. Try `git fetch --unshallow`.") from None
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def importing_from(source):
    return {"PYTHONPATH": os.pathsep.join(map(str, [*(source / name for name in _SOURCE_FOLDERS), ROOT]))}
