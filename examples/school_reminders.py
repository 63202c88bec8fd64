"""A school reminds a million users six times a day, three days a week.

    python -m examples.school_reminders 1000000     # fills school.db, or the file in SCHOOL_DB
    inturn dev examples.school_reminders:app

and in another terminal:

    inturn schedule
    inturn campaign run remind --dry-run
    inturn campaign run remind "text=Sports day is tomorrow."

The provider is simulated. It drops one first attempt in a thousand.
"""

import asyncio
import os
import sqlite3
import sys
from contextlib import closing
from dataclasses import dataclass

from inturn import App, Context, Firing, Page, Retry

app = App("school")


@dataclass
class User:
    id: int
    name: str


def connect() -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(os.environ.get("SCHOOL_DB", "school.db")))


def subscribers(cursor: int | None, size: int, firing: Firing) -> Page[User]:
    # By id, not by OFFSET: each page costs the same, and a user who leaves shifts nobody else.
    with connect() as database:
        rows = database.execute("SELECT id, name FROM users WHERE id > ? ORDER BY id LIMIT ?", (cursor or 0, size))
        users = [User(*row) for row in rows]
    return Page(users, next=users[-1].id if len(users) == size else None)


def how_many() -> int:
    with connect() as database:
        return database.execute("SELECT count(*) FROM users").fetchone()[0]


@app.campaign(
    source=subscribers,
    count=how_many,
    cron="0 0 6,7,8,18,19,20 ? * MON,WED,FRI",
    timezone="Asia/Shanghai",
    page_size=1000,
    concurrency=200,
    timeout="10s",
    retry=Retry(attempts=4, backoff="1s"),
    expires="50m",
    abort_above="2%",
)
async def remind(ctx: Context, user: User, firing: Firing) -> None:
    usual = "Check in, please." if firing.at.hour < 12 else "Hand in your homework, please."
    await asyncio.sleep(0.005)
    if user.id % 1000 == 0 and ctx.attempt == 1:
        raise ConnectionError("the provider dropped the connection")
    ctx.log.debug("reminded", user=user.id, text=firing.args.get("text", usual), once=ctx.idempotency_key)


def enrol(count: int) -> None:
    with connect() as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS users (id INTEGER PRIMARY KEY, name TEXT NOT NULL)")
        rows = ((number, f"Pupil {number}") for number in range(1, count + 1))
        database.executemany("INSERT OR IGNORE INTO users VALUES (?, ?)", rows)


if __name__ == "__main__":
    enrol(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
    print(f"The school has {how_many():,} users.")
