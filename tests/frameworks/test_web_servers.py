"""The files of docs/web-frameworks.md, under real servers and with a real worker."""

import os
import re
import socket
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import pytest

from inturn import SyncClient
from tests.support.commands import ROOT, Process
from tests.support.signals import PATIENCE

# What a Django project has beside the page's files, and views that only these tests need.
PROJECT = {
    "shop/__init__.py": "",
    "shop/settings.py": """
SECRET_KEY, ALLOWED_HOSTS, INSTALLED_APPS, ROOT_URLCONF = "test", ["*"], ["shop"], "shop.urls"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db", "OPTIONS": {"timeout": 30}}}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
""",
    "shop/wsgi.py": "from django.core.wsgi import get_wsgi_application\napplication = get_wsgi_application()\n",
    "shop/urls.py": """
from django.db import transaction
from django.http import JsonResponse
from django.urls import path
from shop.jobs import client, ship
from shop.models import Order
from shop.views import buy

@transaction.atomic
def roll_back(request):
    buy(request)
    raise RuntimeError

def ship_and_wait(request):
    order = Order.objects.create(customer="waiting")
    client.submit(ship.with_args(order.id), key=request.POST["customer"]).result()
    return JsonResponse({"shipped": Order.objects.get(id=order.id).shipped})

urlpatterns = [path("buy", buy), path("roll-back", roll_back), path("ship-and-wait", ship_and_wait)]
""",
}


class Site:
    def __init__(self, folder):
        self.folder = folder

    @contextmanager
    def served(self, *words, **environment):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            fd = listener.fileno()
            listen = ["--bind", f"fd://{fd}"] if words[0] == "gunicorn" else ["--fd", str(fd)]
            server = subprocess.Popen(
                [sys.executable, "-m", *words, *listen],
                cwd=self.folder,
                # gunicorn keeps a control socket in the home folder.
                env=os.environ | {"HOME": str(self.folder)} | environment,
                pass_fds=[fd],
            )
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        try:
            with httpx.Client(base_url=url, timeout=PATIENCE, trust_env=False) as http:
                yield http
        finally:
            server.terminate()
            try:
                # Sooner than gunicorn would kill a worker that cannot exit.
                server.wait(25)
            finally:
                server.kill()

    def rows(self, query):
        with closing(sqlite3.connect(self.folder / "db", timeout=30)) as database:
            return database.execute(query).fetchall()

    def until(self, query, expected):
        deadline = time.monotonic() + PATIENCE
        while (found := self.rows(query)) != expected:
            assert time.monotonic() < deadline, found
            time.sleep(0.05)


@pytest.fixture
def site(broker, app_name, tmp_path, monkeypatch):
    page = (ROOT / "docs/web-frameworks.md").read_text().replace('("shop"', f'("{app_name}"')
    (tmp_path / "shop").mkdir()
    for name, text in (PROJECT | dict(re.findall(r"^```py\n# (\S+)\n(.*?)^```", page, re.S | re.M))).items():
        (tmp_path / name).write_text(text)
    # By name, since looking one up takes a thread of its own.
    monkeypatch.setenv("INTURN_URL", broker.url.replace("127.0.0.1", "localhost"))
    monkeypatch.setenv("DJANGO_SETTINGS_MODULE", "shop.settings")
    subprocess.run([sys.executable, "-m", "django", "migrate", "--run-syncdb"], cwd=tmp_path, check=True)
    with Process(tmp_path / "worker.log", "worker", "shop.worker:app", cwd=tmp_path) as worker:
        worker.wait_for("worker_started")
        yield Site(tmp_path)


def test_views_submit_and_then_query_under_each_server(site, app_name):
    for kind in (["sync", "--preload"], ["gthread", "--threads=4"], ["gevent"]):
        with site.served("gunicorn", "shop.wsgi", "-k", *kind) as http:
            for _ in range(2):
                assert http.post("/ship-and-wait", data={"customer": "a"}).json() == {"shipped": True}, kind
    for words in (["gunicorn", "flask_site:web", "-k", "gevent", "--preload"], ["uvicorn", "fastapi_site:web"]):
        with site.served(*words) as http:
            assert http.post("/customers/a/orders/1/ship").json() == {"shipped": 1}, words

    with (
        site.served("gunicorn", "shop.wsgi", "-k", "gevent") as http,
        SyncClient(app_name) as client,
        ThreadPoolExecutor(21) as pool,
    ):

        def ship(customer):
            return http.post("/ship-and-wait", data={"customer": customer}).json()

        client.pause("held")
        held = pool.submit(ship, "held")
        site.until("select count(*) from shop_order where not shipped", [(1,)])
        assert list(pool.map(ship, range(20))) == 20 * [{"shipped": True}]
        assert not held.done()
        client.resume("held")
        assert held.result() == {"shipped": True}


def test_a_job_runs_if_and_only_if_its_transaction_commits(site, app_name):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        away = f"amqp://127.0.0.1:{closed_port.getsockname()[1]}"
        jobs = site.folder / "shop/jobs.py"
        as_documented = jobs.read_text()
        jobs.write_text(as_documented.replace('"5s"', '"0.2s"'))
        with site.served("gunicorn", "shop.wsgi", INTURN_URL=away) as http:
            assert http.post("/roll-back", data={"customer": "a"}).status_code == 500
            for customer in ("a", "", "a"):
                assert http.post("/buy", data={"customer": customer}).status_code == 200
    jobs.write_text(as_documented)
    with SyncClient(app_name) as client:
        # As the schedule does.
        client.submit("send_outbox", key="now").result()
        site.until("select customer, shipped from shop_order", [("a", 1), ("", 0), ("a", 1)])
        assert site.rows("select key, error like '%key%' from shop_outboxjob") == [("", 1)]
        with site.served("gunicorn", "shop.wsgi", "-k", "gevent") as http:
            http.post("/buy", data={"customer": "b"})
            site.until("select shipped from shop_order where customer = 'b'", [(1,)])
        assert len(client.status("a", history=True).finished) == 2
