import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest


@pytest.fixture
def webhook():
    """A memory store that answers with its `statuses` in turn."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            store.calls.append((self.headers, json.loads(self.rfile.read(int(self.headers["content-length"])))))
            self.send_response(store.statuses.pop(0))
            self.send_header("content-length", "0")
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as store:
        store.calls = []
        store.url = f"http://127.0.0.1:{store.server_port}/write"
        threading.Thread(target=store.serve_forever, args=[0.02], daemon=True).start()
        yield store
        store.shutdown()
