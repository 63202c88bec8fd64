import asyncio
import json
import re
import sys
from typing import Literal

import jsonschema_rs
import pytest
from pydantic import BaseModel

from inturn import App, Context
from inturn.http.asyncapi import write_asyncapi
from inturn.wire.callbacks import write_answer


class Outcome(BaseModel):
    """A user's model with the name of one of inturn's."""

    image: Literal["a", "b"]


def add_jobs(app):
    @app.job
    async def upgrade(ctx: Context, version: str, previous: Outcome | None = None, tries: int = 1) -> dict:
        """Install a version."""
        return {"version": version}

    @app.job(name="ping:v2")
    async def ping() -> None: ...

    return app


def fits(document, name, value):
    schema = {"$ref": f"#/components/schemas/{name}", "components": document["components"]}
    return jsonschema_rs.is_valid(schema, value)


def follow(document, reference):
    for name in reference.split("/")[1:]:
        document = document[name]
    return document


async def test_the_documents_describe_each_jobs_arguments(serve_api, tmp_path):
    app = add_jobs(App("fleet"))
    http = await serve_api(app)
    openapi, asyncapi = [(await http.get(path)).json() for path in ("/openapi.json", "/asyncapi.json")]
    write_asyncapi(app, tmp_path / "asyncapi.json")
    assert json.loads((tmp_path / "asyncapi.json").read_text()) == asyncapi

    for document in (openapi, asyncapi):
        for reference in re.findall(r'"\$ref": "([^"]+)"', json.dumps(document)):
            assert follow(document, reference)
        job = {"job": "upgrade", "key": "k"}
        assert fits(document, "Submission", job | {"args": {"version": "2", "previous": {"image": "a"}}})
        assert fits(document, "Submission", {"job": "ping:v2", "key": "k", "delay": "2m"})
        for wrong in ({}, {"args": {"version": "2", "previous": {"image": "c"}}}, {"job": "other"}):
            assert not fits(document, "Submission", job | wrong)
        assert fits(document, "Outcome", {"key": "k", "id": "1", "state": "failed"})
    assert [fits(each, "Submission", {"job": "ping:v2"}) for each in (openapi, asyncapi)] == [False, True]

    expect = asyncapi["operations"]["expect"]
    assert follow(asyncapi, expect["channel"]["$ref"])["address"] == "fleet.control"
    assert [fits(asyncapi, "Expect", each) for each in ({"op": "expect", "timeout": "1m"}, {})] == [True, False]
    for body in (b"text", b"\xff", None):
        assert fits(asyncapi, "CallbackAnswer", json.loads(write_answer("vendor/1", body)))


@pytest.mark.partitions(1)
@pytest.mark.timeout(400)
async def test_generated_requests_get_only_the_documented_answers(app, workers, serve_api, tmp_path):
    await workers.start(add_jobs(app))
    http = await serve_api(app)
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.wait" = "0"\n')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    run = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{http.base_url}/openapi.json"),
        *("--header", f"Authorization: {http.headers['authorization']}", "--checks", checks, "--no-color"),
        *("--phases=fuzzing", "--max-examples=8", "--seed=1", "--generation-database=none", "--no-shrink"),
        *("--suppress-health-check=all", "--request-timeout=100"),
        # They take no input. A paused app would hold up the requests after it, and the doctor is slow.
        "--exclude-path-regex=^/v1/(pause|doctor)$",
        cwd=tmp_path,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    try:
        output = (await run.communicate())[0].decode()
    finally:
        if run.returncode is None:
            run.kill()

    assert run.returncode == 0, output
    assert int(re.search(r"(\d+) generated", output)[1]) > 100
