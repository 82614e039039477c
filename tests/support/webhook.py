"""A webhook on loopback or on a lab's laptop, as strict about a body as Slack's."""

import ctypes
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from types import SimpleNamespace

PATH = "/services/T0/B0/avocet-key"


@contextmanager
def listening(*statuses, address="127.0.0.1", sandbox=None):
    """It answers with those statuses first. Gives its `url`, and the `notices` that it has taken."""
    hook, answers = SimpleNamespace(notices=[], logins=[]), list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])), parse_constant=int)
            is_fit = (self.path, self.headers["Content-Type"]) == (PATH, "application/json") and body["text"].strip()
            status = answers.pop(0) if answers else 200 if is_fit else 400
            if status == 200:
                hook.notices.append(body)
                hook.logins.append(self.headers["Authorization"])
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    def bound():
        if sandbox:  # only this thread enters its network
            with open(f"/proc/{sandbox.pid}/ns/net") as network:
                assert ctypes.CDLL(None).setns(network.fileno(), 0) == 0
        return ThreadingTCPServer((address, 0), Handler)

    with ThreadPoolExecutor(1) as thread, thread.submit(bound).result() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        hook.url = f"http://{address}:{server.server_address[1]}{PATH}"
        try:
            yield hook
        finally:
            server.shutdown()
