import json

import pytest

from inturn.jobfile import MAX_ROW, read_jobs
from tests.parsers.mutations import mutations

CLEAN = "key,version,site name\n007,2.10,Köln\nsw-2,3,\n"
JOBS = [
    {"job": "upgrade", "key": "007", "args": {"version": "2.10", "site_name": "Köln"}},
    {"job": "upgrade", "key": "sw-2", "args": {"version": "3"}},
]
LINES = "\n".join(map(json.dumps, JOBS))
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "declared separator": "sep=^\n" + CLEAN.replace(",", "^"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "titles": '"Lab" devices; May\nDevice:,all\n\n' + CLEAN,
    "title named like the key": "Device,,\n,,\n" + CLEAN,
    "title with another separator": "Device, site list\n" + CLEAN.replace(",", ";"),
    "title in brackets": "[Lab]\n" + CLEAN,
    "empty rows and columns": ",,,,\n" + CLEAN.replace("\n", ",,\n,,,,\n\n"),
    "empty first column": ",key,version,site name\n,007,2.10,Köln\n,sw-2,3,",
    "headings": " Device , VERSION,SiteName\n007,2.10,Köln\nsw-2,3",
    "quotes": '"Site\nName", "key","version"\n"Köln", "007","2.10"\n"","sw-2","3"',
    "protected zeros": CLEAN.replace("007", '="007"'),
    "joined exports": CLEAN.replace("sw-2", "Key,Version,Site name\nsw-2"),
    "fenced": f"```csv\n{CLEAN}```\n",
    "json lines": LINES,
    "json lines from windows": "\ufeff\r\n" + LINES.replace("\n", "\r\n\r\n"),
    "json objects over several lines": "\n".join(json.dumps(job, indent=2) for job in JOBS),
    "json lines with comments": f'# May\n// {{"key": "left-out"}}\n{LINES}  # the last',
    "fenced json": f"```json\n{json.dumps(JOBS)}\n```",
    "json array": json.dumps(JOBS, indent=2),
}


@pytest.fixture
def save(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "jobs"
        path.write_bytes(text.encode(encoding, "replace"))
        return path

    return save


@pytest.fixture
def read(save):
    return lambda text, **options: [job for _, job in read_jobs(save(text), **{"job": "upgrade", **options})]


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it_gives_the_clean_result(read, text):
    assert read(text) == JOBS


def test_settings_have_their_own_columns(read):
    text = "key,Job,ID,Delay,At,Expires,Urgent\na,reboot,01,2m,,1h,YES\nb,,,,2030-01-31T09:00Z,,FALSE"
    assert read(text) == [
        {"job": "reboot", "key": "a", "id": "01", "delay": "2m", "expires": "1h", "urgent": True, "args": {}},
        {"job": "upgrade", "key": "b", "at": "2030-01-31T09:00Z", "urgent": False, "args": {}},
    ]


@pytest.mark.parametrize("text", ["key,v\n1,3\n2,", '{"key": 1, "args": {"v": "3"}}\n{"key": 2, "job": null}'])
def test_defaults_fill_only_what_a_row_leaves_out(read, text):
    assert read(text, args={"v": "2", "force": True}) == [
        {"job": "upgrade", "key": "1", "args": {"v": "3", "force": True}},
        {"job": "upgrade", "key": "2", "args": {"v": "2", "force": True}},
    ]


def test_headings_become_argument_names(read):
    text = "key,Device,Image URL,IPAddress,IPv4,maxRetries,args.id\na,1,2,3,4,5,6"
    [job] = read(text, known_args=["imageUrl", "id"])
    assert list(job["args"]) == ["device", "imageUrl", "ip_address", "ipv4", "max_retries", "id"]


def test_any_column_can_be_the_key_and_still_feed_its_argument(read):
    [job] = read("Key,Host Name\nk,sw-1", key_column="host_name", known_args=["hostname"])
    assert (job["key"], job["args"]) == ("sw-1", {"key": "k", "hostname": "sw-1"})


def test_keys_that_only_resemble_trouble_are_kept(read):
    keys = ["Core switch", "Edge switch", "12E45", "1.10", "#ops", "total-1", "a;b"]
    assert [job["key"] for job in read("\n".join(["device", *keys, '="Total"']))] == [*keys, "Total"]


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ('Title\n\nkey,note\na,"two\nlines"\n\nb,', [4, 6]),
        ('\n{"key": "a"}\n\n{"key": "b"}', [2, 4]),
        ('\n\n[{"key": "a"}, {"key": "b"}]', [1, 2]),
    ],
)
def test_rows_are_numbered_as_their_author_sees_them(save, text, numbers):
    assert [number for number, _ in read_jobs(save(text), job="upgrade")] == numbers


REFUSED = [
    ("", "no jobs"),
    ("key,version\n", "no jobs"),
    ("[]", "no jobs"),
    ("host,version\na,1", 'column "key" or "device"'),
    ("key\na\n1.23E+11", "row 3: .*rounded"),
    ("key;id\na;1,23457E+11", "row 2: .*rounded"),
    ("key,v\n,1", "row 2: it has no key"),
    ("key,v\na,1,5", "row 2: column 3 .*no heading"),
    ("key\na,1", "row 2: column 2 .*no heading"),
    ("Device\nMay\nkey;v\na;1", "row 3: .*so does row 1"),
    ("key,v\na,#N/A", "row 2: .*spreadsheet error"),
    ("key,v\na,1\nTotal,1", "row 3: .*a total"),
    ("key,v\na,1\nExported on Monday,", "row 3: .*a note"),
    ("key\na\n\nExported on Monday", "row 4: .*a note"),
    ("key,v\n# a,1", "row 2: .*a note"),
    ("key,Site Name,site_name\na,1,2", 'row 1: .*two "site_name"'),
    ("key,Key\na,b", "row 1: .*two"),
    ("Device,lab\nkey,v\na,1", "row 2: .*so does row 1"),
    ("name,type\na,device\nb,router", "row 2: .*header in row 1"),
    ('key,v\na,"1\nb,2', "row 2: .*quote"),
    ('key,v\n"a,1\nb",2', "row 2: .*several lines"),
    ("key,urgent\na,maybe", "row 2: .*yes or no"),
    ("key,at\na,31/01/2030 09:00", "row 2: .*no UTC offset"),
    ("key,expires\na,01/02/2030 09:00", "row 2: .*day/month"),
    ("key,delay\na,2M", "row 2: .*minutes or months"),
    ("key,delay,at\na,1s,2030-01-31T09:00Z", "row 2: .*both"),
    ('{"key": "a"}\n{"key": "b"\n{"key": "c"}', "row 2: .*not valid JSON"),
    ('{"key": "a"}\n[1]', "row 2: expected an object"),
    ('{"key": "a", "dealy": 1}', 'row 1: .*Did you mean "delay"'),
    ('{"key": "a", "key": "b"}', "row 1: .*twice"),
    ('{"key": 1.10}', 'row 1: Bad field "key"'),
    ('{"key": "a", "args": [1]}', 'row 1: Bad field "args"'),
    ('{"key": "a", "urgent": "maybe"}', 'row 1: Bad field "urgent"'),
    ('{"key": "a", "args": {"n": 1e999}}', "row 1: .*finite"),
    ('{"key": "a", "args": {"n": 99999999999999999999}}', "row 1: .*64 bits"),
    ('[{"key": "a"}, {"key": "b"}', "row 2: .*complete"),
    ('[{"key": "a"}]\n[{"key": "b"}]', "line 2: text follows"),
]


@pytest.mark.parametrize(("text", "cause"), REFUSED)
def test_a_bad_file_is_refused_with_row_and_cause(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_a_row_needs_a_job(read):
    with pytest.raises(ValueError, match="row 2: it names no job"):
        read(CLEAN, job=None)


def test_a_column_that_could_be_setting_or_argument_is_refused(read):
    with pytest.raises(ValueError, match=r'row 1: .*"args\.delay"'):
        read("key,delay\na,5", known_args=["delay"])


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_read_only_when_named(save, encoding):
    path = save(CLEAN, encoding)
    with pytest.raises(ValueError, match="CSV UTF-8"):
        list(read_jobs(path, job="upgrade"))
    assert [job for _, job in read_jobs(path, job="upgrade", encoding=encoding)] == JOBS


@pytest.mark.parametrize(("name", "cause"), [("missing.csv", "cannot be read"), (".", "not a regular file")])
def test_a_path_that_is_no_file_is_refused(tmp_path, name, cause):
    with pytest.raises(ValueError, match=cause):
        list(read_jobs(tmp_path / name))


@pytest.mark.parametrize(
    ("start", "row"),
    [
        ("key,v\n", "{},{}\n"),
        ("", '{{"key": {}, "args": {{"v": "{}"}}}}\n'),
        ("[", '{{"key": {}, "args": {{"v": "{}"}}}},'),
    ],
)
def test_a_large_file_is_read_in_order_and_only_as_far_as_asked(save, start, row):
    path = save(start + "".join(row.format(n, "x" * 997) for n in range(6000)))
    with path.open("ab") as file:
        file.write(b"\xff")
    jobs = read_jobs(path, job="upgrade")
    assert [next(jobs)[1]["key"] for _ in range(3000)] == [str(n) for n in range(3000)]
    with pytest.raises(ValueError, match="UTF-8"):
        list(jobs)


@pytest.mark.parametrize(
    ("start", "filler", "cause"),
    [
        ("key\n", ",", "row 2: .*over 1,048,576"),
        ("key\n", '"\n",', "row 2: .*over 1,048,576"),
        ('key\n"', "a\n", "row 2: .*over 1,048,576"),
        ("", "a", "first 100 rows"),
        ("", "\n", "first 100 rows"),
        ('{"key": "', "a", "row 1: .*over 1,048,576"),
        ('{"args": [', "1,", "row 1: .*over 1,048,576"),
        ('{"args": ', "[", "row 1: .*nesting"),
    ],
)
def test_input_past_a_limit_is_refused(read, start, filler, cause):
    with pytest.raises(ValueError, match=cause):
        read(start + filler * (4 * MAX_ROW // len(filler)))


def test_one_cell_may_fill_its_row(read):
    assert "x" * 1_000_000 in str(read("key,config\na," + "x" * 1_000_000))


def test_a_damaged_file_gives_whole_submissions_or_is_refused_by_name(save):
    accepted = 0
    for text in mutations([*SAVED.values(), *(text for text, _ in REFUSED)], 3000):
        path = save(text)
        try:
            rows = list(read_jobs(path, job="upgrade"))
        except ValueError as error:
            assert str(error).startswith(f"{path}: "), text
        else:
            assert rows and all(job["key"] and job["job"] for _, job in rows), text
            accepted += 1
    assert 100 < accepted < 2900
