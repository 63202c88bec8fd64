"""Each program runs in a process of its own, as Django can be set up only once."""

import subprocess
import sys

import pytest

PROGRAM = """
import sqlite3, sys
import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection
from django.db.backends.sqlite3.base import DatabaseWrapper
from inturn import App
from inturn.testing import TestApp

def is_usable(self):
    # What the backends of database servers do. SQLite's own says yes to anything.
    try:
        return bool(self.connection.execute("select 1"))
    except sqlite3.Error:
        return False

DatabaseWrapper.is_usable = is_usable
kind, max_age = sys.argv[1], eval(sys.argv[2])
database = {"ENGINE": "django.db.backends.sqlite3", "NAME": "db", "CONN_MAX_AGE": max_age}
settings.configure(DATABASES={"default": database})
django.setup()
app, opened = App("site", partitions=1), []

def query() -> int:
    with connection.cursor() as cursor:
        opened.append(connection.connection)
        return cursor.execute("select 1").fetchone()[0]

async def query_async() -> int:
    return await sync_to_async(query)()

code = query_async if "async" in kind else query
step = app.step(code)

async def with_step() -> int:
    return await step()

app.job(name="report")(with_step if "step" in kind else code)
with TestApp(app, concurrency=1) as test:
    assert test.submit("report", key="a").result() == 1
    opened[0].close()
    assert [test.submit("report", key=key).result() for key in "bc"] == [1, 1]
print(len(set(opened)))
"""


@pytest.mark.parametrize(
    ("kind", "max_age", "connections"),
    [("step", 0, 3), ("job", None, 2), ("async step", 0, 2), ("async job", 0, 2)],
)
def test_a_dropped_connection_is_replaced_and_a_working_one_kept_as_django_would(tmp_path, kind, max_age, connections):
    ran = subprocess.run(
        [sys.executable, "-c", PROGRAM, kind, str(max_age)], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    assert int(ran.stdout.splitlines()[-1]) == connections


WITHOUT_SETTINGS = """
import django.db
from inturn import App
from inturn.testing import TestApp

app = App("site", partitions=1)

@app.job
def report() -> int:
    return 1

with TestApp(app) as test:
    print(test.submit("report", key="a").result())
"""


def test_a_program_in_which_django_is_only_imported_needs_no_settings():
    ran = subprocess.run([sys.executable, "-c", WITHOUT_SETTINGS], capture_output=True, text=True)
    assert ran.stdout.splitlines()[-1:] == ["1"], ran.stderr
