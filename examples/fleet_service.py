"""Stands in for the device service that fleet.toml calls: `python examples/fleet_service.py [PORT]`."""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import httpx

TOKEN = os.environ.get("DEVICES_TOKEN", "example")
firmware: dict[str, str] = {}


class Devices(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        _, _, device, action = map(unquote, self.path.split("/"))
        request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        status, answer = self.act(device, action, request)
        print(f"{device} {action} {status}", flush=True)
        body = json.dumps(answer).encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_PUT = do_POST

    def act(self, device: str, action: str, request: dict[str, str]) -> tuple[int, dict[str, str]]:
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {"error": "wrong token"}
        if action == "firmware":
            if self.headers["Inturn-Attempt"] == "1":
                return 503, {"error": "the device is busy"}
            firmware[device] = request["version"]
            return 200, {"slot": "b"}
        if action == "reports":
            report = {"json": {"version": firmware[device]}, "trust_env": False, "timeout": 60}
            threading.Timer(0.1, httpx.post, [request["reply_to"]], report).start()
            return 202, {}
        return 200, {}


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 9000), Devices)
    print(f"http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
