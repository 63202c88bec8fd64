"""The store and the search, on SQLite and on PostgreSQL."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import orjson
import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select, text

from inturn import Client, HistoryOff, HistoryUnavailable, InvalidRequest, SyncClient
from inturn.history.database import Database
from inturn.history.pipe import Piece
from inturn.history.schema import META, PARTS, TABLES, VERSION_TABLE
from inturn.history.settings import HistorySettings, checked_url
from inturn.history.store import Store
from inturn.wire.envelope import Message
from inturn.wire.parts import read_label, split
from inturn.wire.times import format_instant, wall_clock

NOW, HOUR = wall_clock(), 3_600_000
ODD = "o'; DROP TABLE inturn_jobs; --%_\\\0\N{SNOWMAN}"


def line(n, key="sw-1", labels=None, **fields):
    """The stored names are pinned here, since these lines wait in journals and queues through a deploy."""
    record = {"kind": "job", "key": key, "at": NOW - n * HOUR, "serial": n, "id": str(n), "job": "upgrade"}
    record |= {"state": "succeeded", "due": NOW - 99 * HOUR, "labels": orjson.dumps(labels or {"args": {}}).decode()}
    return orjson.dumps(record | fields) + b"\n"


@pytest.fixture
def database(url):
    database = Database(checked_url(url), writes=True)
    database.migrate()
    yield database
    database.engine.dispose()


@pytest.fixture
def store(database):
    return Store(database, "fleet")


@pytest.fixture
def client(url):
    return Client("fleet", history_url=url)


def count(database, table):
    with database.transaction() as connection:
        return connection.scalar(select(func.count()).select_from(table))


async def test_each_filter_finds_just_its_jobs_and_a_record_that_comes_twice_is_stored_once(database, store, client):
    kept = {"args_count": 0, "args": {}, "tenant": ODD, "submitter": "ann", "meta": {"site": "ams", "n": 2, ODD: ODD}}
    steps = [["flash#1", "failed", NOW, "No."]]
    lines = [
        line(1, labels=kept),
        line(2, state="failed", error="No.", steps=steps, step_count=1, worker="w", started=NOW, retries=1),
        line(3, "sw-2", {"meta": {"site": "ams"}}, job="reboot", result="[1]"),
        line(4, ODD),
    ]
    assert store.write([Piece(b"".join(lines)), Piece(b"nonsense\n{}\n" + lines[0])], NOW) == 2
    store.write(map(Piece, lines), NOW)
    Store(database, "other").write([Piece(line(5, labels=kept))], NOW)
    for filters, ids in [
        ({}, "1234"),
        ({"key": "sw-1"}, "12"),
        ({"key": "sw-1", "id": 2}, "2"),
        ({"key": "sw-1", "job": "upgrade", "state": "failed"}, "2"),
        ({"key": ODD}, "4"),
        ({"key": "sw-%"}, ""),
        ({"job": "reboot"}, "3"),
        ({"state": "succeeded"}, "134"),
        ({"state": "failed"}, "2"),
        ({"tenant": ODD}, "1"),
        ({"submitter": "ann"}, "1"),
        ({"meta": {"site": "ams"}}, "13"),
        ({"meta": {"site": "ams"}, "job": "reboot"}, "3"),
        ({"meta": {"site": "ams"}, "key": "sw-2"}, "3"),
        ({"meta": {"site": "ams", "n": "2", ODD: ODD}}, "1"),
        # NOW is when the tests were collected, which may be long ago.
        ({"since": f"{150 + (wall_clock() - NOW) // 60_000}m"}, "12"),
        ({"since": format_instant(NOW - 3 * HOUR), "before": format_instant(NOW - HOUR)}, "23"),
    ]:
        assert "".join(each.id for each in (await client.history(**filters)).jobs) == ids, filters
    _, failed, reboot, odd = (await client.history()).jobs
    assert (failed.steps[0].error, failed.worker, failed.retries, reboot.result, odd.key) == ("No.", "w", 1, [1], ODD)
    assert await client.archived_job(odd.ref) == odd


async def test_pages_miss_and_repeat_no_job_that_ended_in_the_same_millisecond(store, client):
    labels = {"meta": {"a": 1}}
    store.write([Piece(line(0, f"k{key}", labels, serial=n, id=f"{key}{n}")) for key in "abc" for n in range(3)], NOW)
    for filters in ({}, {"meta": {"a": 1}}):
        pages = [await client.history(limit=2, **filters)]
        while pages[-1].next:
            pages.append(await client.history(limit=2, after=pages[-1].next, **filters))
        assert [each.id for page in pages for each in page.jobs] == [f"{key}{n}" for n in "210" for key in "cba"]


async def test_a_name_finds_that_token_user_and_client_on_pages_in_order(store, client):
    names = ["ann", "user ann", "anna", "client ann", "ann", "user ann"]
    jobs = [line(n, labels={"args_count": 0, "submitter": name}) for n, name in enumerate(names)]
    acted = [line(n, kind="action", action="pause", by=name, details={}, token=None) for n, name in enumerate(names)]
    store.write(map(Piece, jobs + acted), NOW)
    first = await client.history(submitter="ann", limit=3)
    second = await client.history(submitter="ann", limit=3, after=first.next)
    assert ([each.id for each in first.jobs + second.jobs], second.next) == (list("01345"), None)
    assert [each.id for each in (await client.history(submitter="user ann")).jobs] == list("15")
    assert [each.id for each in (await client.actions(by="ann")).actions] == list("01345")


async def test_a_search_for_retries_finds_those_of_failed_jobs_and_an_unknown_action_is_refused(store, client):
    kinds = ["retry", "retry_dead", "drop_dead"]
    acted = [line(n, kind="action", action=kind, by=None, details={}, token=None) for n, kind in enumerate(kinds)]
    store.write(map(Piece, acted), NOW)
    assert [each.action for each in (await client.actions(action="Retry ")).actions] == kinds[:2]
    with pytest.raises(InvalidRequest, match="drop_dead"):
        await client.actions(action="drop")


@pytest.mark.parametrize("since", ["yesterday", date(2030, 1, 31), 3600])
async def test_a_bad_time_is_answered_with_forms_that_a_search_takes(sqlite_url, since):
    with pytest.raises(InvalidRequest, match=r'UTC offset.*such as "7d"\.$'):
        await Client("fleet", history_url=sqlite_url).history(since=since)


async def test_a_record_in_parts_is_joined_whatever_comes_between_or_twice(database, store, client):
    result = "é" * 300_000
    parts = split(Message("", "", line(1, result=f'"{result}"')))
    first, second, third = (Piece(each.body, read_label(each.properties.headers)) for each in parts)
    for pieces in ([first], [Piece(line(2)), first, third], [second], [first]):
        store.write(pieces, NOW)
    listed, _ = (await client.history()).jobs
    assert (await client.archived_job(listed.ref)).result == result
    store.prune(None, NOW + 31 * 24 * HOUR)
    assert count(database, PARTS) == 0 and len((await client.history()).jobs) == 2


async def test_retention_deletes_the_old_a_few_at_a_time_and_only_of_its_app(database, store, client, monkeypatch):
    monkeypatch.setattr("inturn.history.store._PRUNED_AT_ONCE", 2)
    action = {"kind": "action", "key": "", "serial": 1, "action": "pause_app", "by": "ann", "id": None, "details": {}}
    store.write([Piece(line(n, labels={"meta": {"a": 1}})) for n in range(10)], NOW)
    store.write([Piece(orjson.dumps(action | {"at": NOW - n * HOUR})) for n in (1, 9)], NOW)
    Store(database, "other").write([Piece(line(9, labels={"meta": {"a": 1}}))], NOW)
    assert [store.prune(NOW - 2 * HOUR, NOW) for _ in range(3)] == [True, True, False]
    assert [each.id for each in (await client.history()).jobs] == ["0", "1", "2"]
    assert [each.by for each in (await client.actions(action="pause_app")).actions] == ["ann"]
    assert count(database, META) == 4


async def test_records_that_come_again_among_new_ones_keep_none_of_those_out(store, client):
    labels = {"meta": {"a": 1}}
    for numbers in ([1, 2], [2, 3, 3], [4]):
        store.write([Piece(line(n, labels=labels)) for n in numbers], NOW)
    assert [each.id for each in (await client.history(meta={"a": 1})).jobs] == ["1", "2", "3", "4"]


async def test_no_odd_value_keeps_a_record_out_or_spoils_a_page(store, client):
    widest = "\0" * 255
    body = f'\ufeff{{\n"args": {{"big": {10**400}, "far": 1e999, "nan": NaN}},\n"meta": {{"a": "\N{SNOWMAN}"}}}}'
    steps = {"steps": [["s#1", "done", NOW, None]], "step_results": {"s#1": "not JSON"}}
    lines = [
        line(1, widest, {"args_count": 0, "tenant": widest * 9, "submitter": widest}, job=widest, error="\0\t\n\\."),
        orjson.dumps(orjson.loads(line(2, result=str(-(10**400)))) | {"labels": body}),
        line(3, due=-62_135_596_800_000, **steps),
        *(b"\xff\0", line(4).replace(b"sw-1", b"\\ud800"), line(5, serial=2**63), line(6, at=2**62)),
        line(7),
    ]
    assert store.write(map(Piece, lines), NOW) == 4
    first, second, third, _ = (page := await client.history()).jobs
    assert (first.key, first.error, second.result, third.due.year) == (widest, "\0\t\n\\.", -(10**400), 1)
    assert second.args["big"] == 10**400 and page.model_dump_json()
    assert (await client.history(meta={"a": "\N{SNOWMAN}"})).jobs == [second]
    assert (await client.history(meta={"\ud800": "\ud800"})).jobs == []
    for field in ("key", "id", "job", "tenant", "submitter", "after"):
        with pytest.raises(InvalidRequest):
            await client.history(**{field: "\ud800"})


def test_the_database_never_gets_the_secrets_of_a_url(database, store):
    for n, url in enumerate(("https://a:hunter22@h/f", "https://h/f?key=hunter22", "https://h/f?hunter22")):
        steps = {"steps": [["s#1", "failed", NOW, None]], "step_results": {"s#1": f'"{url}"'}}
        places = [{"labels": {"args": {"u": url}}}, {"labels": {"meta": {"u": url}}}, {"result": f'["{url}"]'}, steps]
        store.write([Piece(line(10 * n + m, **each)) for m, each in enumerate([*places, {"error": url}])], NOW)
    with database.transaction() as connection:
        rows = connection.execute(text("SELECT * FROM inturn_jobs")).all()
    assert len(rows) == 15 and not [row for row in rows if "hunter22" in str(tuple(row))]


def test_a_writer_whose_file_has_been_moved_says_so_instead_of_writing_to_it(tmp_path):
    database = Database(f"sqlite:///{tmp_path}/a.db", writes=True)
    database.migrate()
    (tmp_path / "a.db").rename(tmp_path / "moved.db")
    with pytest.raises(HistoryUnavailable):
        Store(database, "fleet").write([Piece(line(1))], NOW)


def test_a_database_that_cannot_hold_every_key_is_refused(postgres):
    with psycopg.connect(f"{postgres.url}/postgres", autocommit=True) as connection:
        connection.execute("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    with pytest.raises(HistoryUnavailable, match="LATIN1"):
        Database(checked_url(f"{postgres.url}/latin"), writes=True).migrate()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_reader_keeps_its_connection_through_a_fork_and_replaces_one_that_was_cut(postgres):
    url = postgres.new_database()
    Database(checked_url(url), writes=True).migrate()
    client, others = SyncClient("fleet", history_url=url), "datname = current_database() AND pid <> pg_backend_pid()"
    with psycopg.connect(url, autocommit=True) as connection:
        client.history()
        before = connection.execute(f"SELECT pid FROM pg_stat_activity WHERE {others}").fetchall()
        if not (child := os.fork()):
            try:
                os._exit(len(client.history().jobs))
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        client.history()
        cut = connection.execute(f"SELECT pid, pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
        assert {pid for pid, _ in cut} & {pid for (pid,) in before}
    assert client.history().jobs == []


def test_migrations_give_the_schema_that_the_code_expects_and_a_newer_one_is_refused(url):
    with pytest.raises(HistoryUnavailable, match="no archive in that database yet"):
        SyncClient("fleet", history_url=url).history()
    database = Database(checked_url(url), writes=True)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda _: database.migrate(), range(2)))
    with database.transaction() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, TABLES) == []
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    with pytest.raises(HistoryUnavailable, match="newer inturn"):
        database.migrate()
    database.engine.dispose()


async def test_bad_searches_and_settings_name_their_cause(monkeypatch, sqlite_url):
    monkeypatch.delenv("INTURN_HISTORY_URL", raising=False)
    with pytest.raises(HistoryOff, match="INTURN_HISTORY_URL"):
        await Client("fleet").history()
    for field, value in {"since": "7", "before": "last week", "after": "x", "limit": 0, "state": "running"}.items():
        with pytest.raises(InvalidRequest, match=field):
            await Client("fleet", history_url=sqlite_url).history(**{field: value})
    urls = [("url", "mysql://u:hunter22@h/d"), ("url", "postgresql://u:p@hunter22@127.0.0.1/d")]
    for name, value in (*urls, ("retention", "30"), ("buffer", "much")):
        with pytest.raises(InvalidRequest, match=f"INTURN_HISTORY_{name.upper()}") as raised:
            HistorySettings(**{"url": sqlite_url, name: value})
        assert "hunter22" not in str(raised.value)
