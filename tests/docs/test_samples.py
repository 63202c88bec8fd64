"""Every Python sample in the README and the manual runs, and every link between pages leads somewhere."""

import ast
import asyncio
import inspect
import re
import secrets
import sys
from pathlib import Path
from types import ModuleType

import pytest
from yarl import URL

from inturn.broker import declare
from tests.support.apps import Workers
from tests.support.management import path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def samples_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def own_vhost(broker, management, monkeypatch):
    """Samples name their apps as users would, so each page gets a virtual host to itself."""
    vhost, url = f"docs-{secrets.token_hex(4)}", URL(broker.url)
    management.put(path("vhosts", vhost), {})
    management.put(path("permissions", vhost, url.user), {"configure": ".*", "write": ".*", "read": ".*"})
    monkeypatch.setenv("INTURN_URL", str(url.with_path(f"/{vhost}")))
    yield str(url.with_path(f"/{vhost}"))
    management.delete(path("vhosts", vhost))


@pytest.mark.parametrize("page", [page for page in PAGES if samples_of(page)], ids=lambda page: page.name)
@pytest.mark.usefixtures("certain_answers")
async def test_the_samples_of_a_page_run_in_order(page, own_vhost, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    samples = samples_of(page)
    if any("def test_" in sample for sample in samples):
        for sample in samples:
            named = re.match(r"# (\w+\.py)\n", sample)
            with (tmp_path / (named[1] if named else "test_sample.py")).open("a") as file:
                file.write(f"{sample}\n\n")
        command = [sys.executable, "-m", "pytest", "-q", "-o", "asyncio_mode=auto"]
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        output, _ = await process.communicate()
        assert process.returncode == 0, output.decode()
        return

    module = ModuleType("sample")
    monkeypatch.setitem(sys.modules, "sample", module)
    workers, serving = Workers(own_vhost), None
    try:
        for number, sample in enumerate(samples):
            app = getattr(module, "app", None)
            if app and re.search(r"Client\(|pika", sample) and serving != (app, len(app.jobs)):
                await workers.close()
                await declare(own_vhost, app.name, app.partitions, settle=0)
                await workers.start(app)
                serving = app, len(app.jobs)
            await run(sample, tmp_path / f"sample_{number}.py", module)
    finally:
        await workers.close()


async def run(sample, file, module):
    file.write_text(sample)
    code = compile(sample, str(file), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
    if code.co_flags & inspect.CO_COROUTINE:
        await eval(code, vars(module))
    else:
        await asyncio.to_thread(exec, code, vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_between_pages_lead_somewhere(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose):
        file, _, anchor = target.partition("#")
        linked = page.parent / file if file else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}, target


def test_the_contributors_page_names_files_and_functions_that_exist():
    named = re.findall(r"`([\w/]+\.py)`(?: `(\w+)`)?", (ROOT / "docs/contributing.md").read_text())
    assert named
    for file, function in named:
        assert re.search(rf"(def|class) {function}", (ROOT / "service/inturn" / file).read_text()), (file, function)
