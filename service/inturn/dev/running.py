"""How other commands find a running `inturn dev`: it leaves a note, which counts while it holds the note's lock."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs
from pydantic import BaseModel, ValidationError


class RunningDev(BaseModel):
    app: str
    url: str
    management_url: str
    history_url: str | None = None


def dev_home() -> Path:
    return Path(os.environ.get("INTURN_DEV_DIR") or platformdirs.user_data_path("inturn") / "dev")


@contextmanager
def announce(dev: RunningDev) -> Iterator[None]:
    import fcntl  # absent on Windows, where this module must still import

    dev_home().mkdir(mode=0o700, parents=True, exist_ok=True)
    path = dev_home() / f"{dev.app}.{os.getpid()}.running"
    with open(path, "w", encoding="utf-8", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(dev.model_dump_json())
        file.flush()
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def running_devs() -> list[RunningDev]:
    found = []
    for path in sorted(dev_home().glob("*.running")):
        # It may be just starting, or just ending.
        with suppress(OSError, ValidationError):
            if _is_held(path):
                found.append(RunningDev.model_validate_json(path.read_bytes()))
    return found


def _is_held(path: Path) -> bool:
    import fcntl

    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
