"""Mock nodes on loopback, and a mock database."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from decree import sql

CLUSTER = "0123456789abcdef"
TRANSACTION = "0-18f-000102030405060708090a0b.17"
DROP, HANG = "drop", "hang"
COMMITTED = {"outcome": "committed"}


class Node(ThreadingHTTPServer):
    """Answers each route from a script, whose last entry repeats."""

    daemon_threads = True

    def __init__(self, cluster):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.calls, self.hung, self.closing = [], threading.Event(), threading.Event()
        self.scripts = {
            "clock": [{"now_ns": str(2**60 + 1), "cluster": cluster}],
            "outcome": [{"outcome": "unknown", "cause": "no_record"}],
            "resource": [{"name": "billing", "database": "mysql", "identity": "id/db"}],
            "begin": [{"transaction": TRANSACTION, "age_ns": "1"}],
            "prepare": [{"receipt": "r1"}],
            "commit": [COMMITTED],
            "abort": [{"outcome": "aborted", "cause": "cancelled"}],
        }

    def on(self, route, *script):
        self.scripts[route] = list(script)

    def got(self, route):
        return [body for path, body, _ in self.calls if path == route]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        node, route = self.server, self.path.partition("?")[0].removeprefix("/v1/")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        node.calls.append((route, json.loads(body or "null"), self.headers))
        script = node.scripts.get(route, [{}])
        reply = script.pop(0) if len(script) > 1 else script[0]
        if reply == HANG:
            node.hung.set()
            node.closing.wait(10)
        elif reply != DROP:
            status, message = reply if isinstance(reply, tuple) else (200, reply)
            data = (message if isinstance(message, str) else json.dumps(message)).encode()
            self.send_response(status)
            if status not in (200, 504) and isinstance(message, dict):  # a proxy's error is given as text
                self.send_header("Decree-Refused", "true")
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def make_node():
    nodes = []

    def make(cluster=CLUSTER):
        nodes.append(node := Node(cluster))
        threading.Thread(target=node.serve_forever, args=(0.01,), daemon=True).start()
        return node

    yield make
    for node in nodes:
        node.closing.set()
        node.shutdown()
        node.server_close()


@pytest.fixture
def node(make_node):
    return make_node()


class ServerError(Exception):
    def __init__(self, number, sqlstate):
        super().__init__(number, "the server's words")
        self.sqlstate = sqlstate


class MySQL(sql.Database, sql.Connection):
    """A database that is its own connection and handle, and notes its statements."""

    def __init__(self):
        super().__init__("billing")
        self.dialect, self.handle, self.statements, self.reusable = "mysql", self, [], None

    async def _connect(self, timeout):
        self.watch = sql.Watch("mysql")
        return self

    def run(self, statement, error=None):
        with self.watch.statement():
            if error:
                raise error
        self.watch.succeeded(statement)

    async def execute(self, statement, args=None):
        self.statements.append(statement)
        return [("id/db", "", "app@%", "1", "0", "50 50")]

    def verbs(self):
        return [each.partition("XA ")[2].split()[0] for each in self.statements if "XA " in each]

    def interrupt(self):
        pass

    async def release(self, reusable):
        self.reusable = reusable


@pytest.fixture
def db():
    return MySQL()
