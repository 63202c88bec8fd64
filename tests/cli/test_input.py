"""What the commands make of their input, before any broker is involved."""

import json
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from inturn import cli
from inturn.cli.common.output import print_error, print_json, print_table
from inturn.cli.jobs.known_jobs import KnownJobs
from inturn.cli.jobs.submit_file import JobFile
from tests.support.commands import ROOT, run

COMMANDS = [name for name in cli.build() if not name.startswith("-")]
FLEET = """
    from inturn import App

    app = App("fleet")

    @app.job
    async def upgrade(version: str, slot: int = 0, tags: list[str] = []): ...
"""


@pytest.fixture
def dry_run(module):
    source = f"{module(FLEET)}:app"
    return lambda *words: run("submit", *words, "--dry-run", "--app", source)


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_and_is_in_the_manual(command):
    ran = run(command, "--help")
    assert ran.code == 0
    assert f"Usage: inturn {command}" in ran.out
    assert f"inturn {command}" in (ROOT / "docs/cli.md").read_text()


def test_listing_the_commands_imports_no_server():
    script = "import sys, inturn.cli; inturn.cli.run(['--help']); sys.exit('fastapi' in sys.modules)"
    listed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert all(command in listed.stdout for command in COMMANDS)


@pytest.mark.parametrize(
    ("words", "key", "args"),
    [
        (["007", "version=2.10"], "007", {"version": "2.10"}),
        (["--key", "a=b", "version=x=y"], "a=b", {"version": "x=y"}),
        (["k", "version=", "slot:=2", 'tags:=["a"]'], "k", {"version": "", "slot": 2, "tags": ["a"]}),
        (["k", '{"version": "2", "slot": 1}'], "k", {"version": "2", "slot": 1}),
        (["k", "--args", '{"version": "2", "slot": 1}', "slot=3"], "k", {"version": "2", "slot": "3"}),
    ],
)
def test_keys_and_arguments_arrive_as_typed(dry_run, words, key, args):
    assert dry_run("upgrade", *words).json() == {"job": "upgrade", "key": key, "args": args}


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        (["upgrde", "k"], 3, 'Did you mean "upgrade"?'),
        (["upgrade", "k", "verson=2"], 2, 'Did you mean "version"?'),
        (["upgrade", "k", "version=2", "slot=x"], 2, 'Bad argument "slot"'),
        (["upgrade", "version=2"], 2, "Name a job and a key"),
        (["upgrade", "k", "2"], 2, '"2" is no argument'),
        (["upgrade", "k", "version=1", "version=2"], 2, "given twice"),
        (["upgrade", "k", "{version: 2}"], 2, "not valid JSON"),
        (["upgrade", "k", "--args", "[]"], 2, "one JSON object"),
        (["upgrade", "", "version=2"], 2, "key"),
        (["upgrade", "k", "version=2", "--delay", "soon"], 2, "Bad --delay"),
        (["upgrade", "k", "version=2", "--at", "2030-01-01 10:00"], 2, "offset"),
        (["upgrade", "k", "version=2", "--replace"], 2, "needs the id"),
        (["upgrade", "k", "version=2", "--timeout", "1s"], 2, "goes with --wait"),
        (["upgrade", "--file", "absent.csv"], 2, "absent.csv: cannot be read"),
        (["upgrade", "k", "--dellay", "1s"], 2, "--delay"),
    ],
)
def test_a_bad_submission_is_refused_with_its_cause(dry_run, words, code, message):
    ran = dry_run(*words)
    assert (ran.code, ran.out) == (code, "")
    assert message in ran.err


def test_a_dry_run_shows_numbers_as_they_will_be_sent(tmp_path):
    args = '{"a":0.12345678901234567890,"b":[2.10,1E2]}'
    (tmp_path / "f.jsonl").write_text(f'{{"key": "k", "args": {args}}}')
    for words in (["k", args], ["--file", str(tmp_path / "f.jsonl")]):
        assert f'"args":{args}' in run("submit", "pay", *words, "--dry-run").out


@pytest.mark.parametrize(
    ("row", "message"), [('{"key": "k", "replace": true}', "needs an id"), ('{"key": "inturn.x"}', "kept for inturn")]
)
def test_a_files_row_is_checked_as_the_api_checks_a_job(dry_run, tmp_path, row, message):
    (tmp_path / "f.jsonl").write_text(row)
    ran = dry_run("upgrade", "version=1", "--file", "f.jsonl")
    assert (ran.code, ran.out) == (2, "")
    assert "row 1: " in ran.err and message in ran.err


def test_the_error_about_an_extra_column_names_the_way_to_ignore_it(dry_run, tmp_path):
    (tmp_path / "f.csv").write_text("ID,Device,Version,Remarks (ops),Owner\n1,a,2,#N/A,me\n2,b,3,call first,me")
    words = ["upgrade", "--file", "f.csv", "--ignore-column", "id"]
    (tmp_path / "g.csv").write_text("Device,Version,Remarks (ops),Owner\nb,3,call first,me")
    hint = dry_run("upgrade", "--file", "g.csv").err.split("`")[1]
    assert hint == "--ignore-column remarks_ops --ignore-column owner"
    assert [json.loads(line) for line in dry_run(*words, *hint.split()).out.splitlines()] == [
        {"job": "upgrade", "key": "a", "args": {"version": "2"}},
        {"job": "upgrade", "key": "b", "args": {"version": "3"}},
    ]
    assert 'Did you mean "Owner"?' in dry_run(*words, "--ignore-column", "ownr").err
    assert "holds the keys" in dry_run(*words, "--ignore-column", "device").err


def test_an_ascii_locale_gets_escapes_that_are_still_json(tmp_path):
    (tmp_path / "f.csv").write_text("device\nzürich-😀", encoding="utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}

    def submit(*words):
        command = [sys.executable, "-m", "inturn", "submit", "j", *words, "--dry-run"]
        return subprocess.run(command, cwd=tmp_path, env=ascii_only, capture_output=True, text=True)

    assert json.loads(submit("--file", "f.csv").stdout)["key"] == "zürich-😀"
    typed = submit("k", "city=zürich")
    assert (typed.returncode, typed.stdout) == (2, "")
    assert "PYTHONUTF8=1" in typed.stderr


TYPED = """
from datetime import date
from decimal import Decimal
from inturn import App
app = App("fleet")
@app.job
def pay(count: int | None = None, ratio: float = 0, sum: Decimal = 0, day: date | None = None, note: str = ""): ...
"""
CELLS = [
    *(
        ("count", cell, "1234567")
        for cell in ("1,234,567", "1.234.567", "1\xa0234\xa0567", "1'234'567", "1.234567E+06")
    ),
    *(("ratio", cell, "1234.5") for cell in ("1234,5", "1,234.5", "1.234,5", "1 234,5", "\uff11234.5")),
    *(("sum", "-12,50", "-12.50"), ("sum", "0,125", "0.125"), ("sum", '="1.200"', "1.200"), ("note", "1.000", "1.000")),
    ("count", "1.000", "could mean 1000 or 1."),
    ("ratio", "1.200", "could mean 1200 or 1.2."),
    ("sum", "1,200", "could mean 1200 or 1.2."),
    ("count", "1.23E+11", "has rounded"),
    ("count", "12,5", 'Bad argument "count"'),
    ("ratio", "1,23,4", 'Bad argument "ratio"'),
    ("day", "46000", "number for a day"),
]


@pytest.mark.parametrize(("column", "cell", "expected"), CELLS)
def test_a_number_in_a_cell_is_read_as_its_locale_means_it_or_refused(module, tmp_path, column, cell, expected):
    (tmp_path / "f.csv").write_text(f"key;job;{column}\nk;pay;{cell}", encoding="utf-8")
    ran = run("submit", "--file", "f.csv", "--dry-run", "--app", f"{module(TYPED)}:app")
    if " " in expected:
        assert ran.code == 2 and "row 2: " in ran.err and expected in ran.err
    else:
        assert ran.json()["args"] == {column: expected}


def test_without_the_code_only_a_cell_that_could_be_misread_is_refused(tmp_path):
    def submit(text):
        (tmp_path / "f.csv").write_text(text)
        return run("submit", "pay", "--file", tmp_path / "f.csv", "--dry-run")

    assert submit('key,a,b,c\nk,1.200,"1,200","12,5"').json()["args"] == {"a": "1.200", "b": "1,200", "c": "12,5"}
    assert "could mean 1000 or 1." in submit("key,a\nk,1.000").err
    assert "could mean 1200 or 1.2." in submit("key;a\nk;1.200").err


def test_a_files_rows_win_over_the_options(dry_run, tmp_path):
    rows = "Switch;Version;At\n007;2.10;\nzürich;;2030-01-01T00:00Z\n".replace("2030-01-01", _tomorrow())
    (tmp_path / "f.csv").write_bytes(rows.encode("cp1252"))
    options = ("--key-column", "switch", "--encoding", "cp1252", "--delay", "1m", "--id", "may")
    ran = dry_run("upgrade", "version=1", "--file", "f.csv", *options)
    assert [json.loads(line) for line in ran.out.splitlines()] == [
        {"job": "upgrade", "key": "007", "args": {"version": "2.10"}, "delay": "1m", "id": "may-2"},
        {"job": "upgrade", "key": "zürich", "args": {"version": "1"}, "at": f"{_tomorrow()}T00:00Z", "id": "may-3"},
    ]


@pytest.mark.parametrize(
    ("between", "ids"), [("\r", ["x-1", "x-2"]), ("\r\n", ["x-1", "x-2"]), (" ", ["x-1", "x-1.2"])]
)
def test_each_json_object_is_a_job_with_an_id_of_its_own(dry_run, tmp_path, between, ids):
    (tmp_path / "f.jsonl").write_bytes(between.join(2 * ['{"key": "k"}']).encode())
    ran = dry_run("upgrade", "version=1", "--file", "f.jsonl", "--id", "x")
    assert [json.loads(line)["id"] for line in ran.out.splitlines()] == ids


@pytest.mark.parametrize("hidden", ["\0", "\x1b[0m", "\u200b"])
def test_an_invisible_character_does_not_make_a_second_key_of_a_device(dry_run, tmp_path, hidden):
    (tmp_path / "f.csv").write_text(f"key\nsw-17\nsw-17{hidden}\n", encoding="utf-8")
    ran = dry_run("upgrade", "version=1", "--file", "f.csv")
    assert (ran.code, ran.out) == (2, "")
    assert 'row 3: its "key" holds the invisible character' in ran.err


def test_a_file_is_held_a_batch_at_a_time(tmp_path):
    path = tmp_path / "big.jsonl"
    path.write_text(2_500 * '{"key": "k"}\n' + 12 * (json.dumps({"key": "k", "args": {"a": 900_000 * "x"}}) + "\n"))
    file = JobFile(path, "j", {}, {}, None, None, "utf-8", KnownJobs.of("a", None, ()))
    assert [len(batch) for batch in file.batches()] == [1_000, 1_000, 505, 5, 2]


@pytest.mark.parametrize(
    ("source", "suffix", "message"),
    [
        (FLEET, ":ap", 'Did you mean "app"?'),
        (FLEET, "x:app", "There is no module"),
        (FLEET, "x.py", "There is no file"),
        (FLEET, ".toml", ".toml"),
        ("app = 1", ":app", "defines no App"),
        ("from inturn import App\na, b = App('a'), App('b')", "", "several apps"),
        ("\nimport absent_library", ":app", "line 2"),
        ("def broken(:", ":app", "SyntaxError"),
        ("from inturn import App\napp = App('no dots.')", ":app", "must be 1 to 64 letters"),
    ],
)
def test_an_app_that_cannot_be_loaded_is_explained(module, closed_port, source, suffix, message):
    ran = run("worker", module(source) + suffix, "--url", f"amqp://127.0.0.1:{closed_port}")
    assert ran.code == 2
    assert message in ran.err
    assert "Traceback" not in ran.err


def test_a_python_file_with_one_app_names_it(module):
    assert run("submit", "upgrade", "k", "version=1", "--dry-run", "--app", f"./{module(FLEET)}.py").code == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["status"], "Name the app with --app"),
        (["status", "--app", "two words"], "must be 1 to 64 letters"),
        (["pause", "--app", "a"], "either a key, or --all"),
        (["resume", "k", "--all", "--app", "a"], "either a key, or --all"),
        (["jobs", "--state", "stuck"], "retrying"),
        (["worker", "m:app", "--lease", "10ms"], "at least 1s"),
        (["worker", "m:app", "--grace", "long"], "Bad --grace"),
        (["worker", "m:app", "--port", "70000"], "65535"),
        (["stauts"], "status"),
    ],
)
def test_a_wrong_option_exits_with_2(words, message):
    ran = run(*words)
    assert ran.code == 2
    assert message in ran.err


@pytest.mark.parametrize("command", ["demo", "dev", "loadtest"])
def test_an_embedded_broker_that_cannot_start_exits_with_4(command, module, monkeypatch, tmp_path):
    monkeypatch.setenv("INTURN_CACHE_DIR", str(tmp_path / "my cache"))
    monkeypatch.setenv("INTURN_APP", module(FLEET))
    ran = run(command)
    assert ran.code == 4
    assert "Set INTURN_CACHE_DIR" in ran.err


def test_errors_hold_no_password(closed_port, capsys):
    place = f"127.0.0.1:{closed_port}"
    for words, code in (
        (["--url", f"amqp://me:s3cret@{place}/"], 4),
        (["--url", f"http://me:s3cret@{place}/"], 2),
        (["--app", f"amqp://me:s3cret@{place}/"], 2),
        (["key", "id", f"amqp://me:s3cret@{place}/"], 2),
    ):
        ran = run("status", *words, *([] if "--app" in words else ["--app", "a"]))
        assert ran.code == code
        assert ran.err
        assert "s3cret" not in ran.err
    print_error("amqp://me:p@ss@host/")
    assert capsys.readouterr().err == "Error: amqp://me:***@host/\n"


def test_users_text_cannot_drive_the_terminal_or_forge_a_line(capsys):
    text = "[red]a\x1b[2J\x9b\n\u202eü"
    print_table(("key",), [(text,)])
    assert capsys.readouterr().out == "KEY\n[red]a\\x1b[2J\\x9b\\n\\u202eü\n"
    print_json(text)
    line = capsys.readouterr().out
    assert line[:-1].isprintable()
    assert json.loads(line) == text


def _tomorrow():
    return (datetime.now(UTC) + timedelta(days=1)).date().isoformat()
