"""The commands, through the blocking form."""

import contextlib
import json
import os
import socketserver
import sys
import threading
from http import HTTPStatus
from wsgiref import simple_server

import httpx
import protocol
import stores

import decree
from decree import barrier, ops, signature, workflow, wsgi

client = decree.Client(os.environ["DECREE_ENDPOINTS"])
plain = stores.via("drivers")


def change(unit, resource, id, amount, via=plain):
    unit.expect_rows(via.change(via.connect(unit, resource), id, amount), 1)


def move(unit, id, amount, key, via=plain):
    change(unit, "orders", id, -amount, via)
    change(unit, "billing", id, amount, via)
    if key:
        unit.apply(ops.add(key, 1))


@workflow.define("order")
def order(w, input):
    prefix, id, amount = input["prefix"], input["id"], input["amount"]

    def count(key):
        client.execute(ops.add(prefix + key, 1), name=workflow.attempt().key)
        return workflow.attempt().key

    def pay(unit):
        move(unit, id, amount, prefix + "paid")
        return amount

    key = w.step("reserve", lambda: count("reserved"), undo=lambda: count("released"))
    paid = w.atomic("pay", pay, undo=lambda unit: move(unit, id, -amount, prefix + "refunded"))
    if (approval := w.wait_for("approved")) == "no":
        raise workflow.Failure("not approved")
    w.sleep("cool-off", 0.01)
    return {"key": key, "paid": paid, "wrapped": w.child("wrap", wrap, approval)}


@workflow.define("wrap")
def wrap(w, input):
    return w.step("paper", lambda: [input])


@workflow.define("fan")
def fan(w, _):
    def branch(w, i):
        first, go = w.step("first", lambda: i), w.wait_for(f"go{i}")
        return w.step("second", lambda: first + go)

    return w.all(*(w.go(lambda w, i=i: branch(w, i)) for i in range(3)))


def join(environ, start_response):
    query, unit = protocol.query_of(environ["QUERY_STRING"]), wsgi.current_unit()
    change(unit, query["resource"], query["id"], query["amount"])
    if query["key"]:
        unit.apply(ops.add(query["key"], 1))
    start_response("200 OK", [])
    return []


def step(environ, start_response):
    query = protocol.query_of(environ["QUERY_STRING"])
    target = f"{environ['PATH_INFO']}?{environ['QUERY_STRING']}"
    body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))

    def header(name):
        return environ.get("HTTP_" + name.upper().replace("-", "_"))

    def handle(connection):
        plain.change(connection, query["id"], query["amount"])
        if query["refuse"]:
            raise decree.Refused("it was told to refuse")

    try:
        signature.verify(os.environ["SERVICE_KEY"], target, header, body)
        call = barrier.Call.read(target, header, body)
        reply = barrier.Barrier(getattr(plain, query["resource"])).handle(call, handle)
    except decree.Error as error:
        reply = barrier.Reply(401 if isinstance(error, decree.Denied) else 400)
    start_response(f"{reply.status} {HTTPStatus(reply.status).phrase}", list(reply.headers.items()))
    return [reply.body]


class Server(socketserver.ThreadingMixIn, simple_server.WSGIServer):
    daemon_threads, request_queue_size = True, 128


class Commands:
    """Each takes a command, and the reply's fields that hold after a failure too."""

    def hello(self, c, reply):
        return {"vias": stores.VIAS}

    def execute(self, c, reply):
        return client.execute(*map(protocol.op_of, c["ops"]), name=c["name"], timeout=c["timeout"])

    def increment(self, c, reply):
        def run(tx):
            reply["runs"] += 1
            numbers = []
            for key in c["keys"]:
                numbers.append(tx.get(key).number)
                reply["torn"] |= numbers[-1] != numbers[0]
                tx.put(key, str(numbers[-1] + 1))
            tx.respond(str(numbers[0] + 1))
            if c["fail"]:
                raise protocol.Own

        reply.update(runs=0, torn=False)
        isolation = c["isolation"] or "serializable"
        return client.transact(run, name=c["name"], isolation=isolation, timeout=c["timeout"])

    def snapshot(self, c, reply):
        return {"at": client.take_snapshot(timeout=c["timeout"])}

    def scan(self, c, reply):
        with client.view(c["at"]) if c["at"] else contextlib.nullcontext(client) as reader:
            return {"reads": protocol.reads_of(reader.scan(c["prefix"], timeout=c["timeout"]))}

    def sum(self, c, reply):
        with client.snapshot(plain.orders, plain.billing, timeout=c["timeout"]) as view:
            for each in (plain.orders, plain.billing):
                reply[each.resource] = str(plain.execute(view.connection(each), protocol.SUM).fetchone()[0])
            return {"reads": protocol.reads_of([view.get(c["key"])])}

    def transfer(self, c, reply):
        via = stores.via(c["via"] or "drivers")

        def run(unit):
            reply["ran"] = True
            if c["swallow"]:
                with contextlib.suppress(Exception):
                    via.execute(unit.connect(via.billing), protocol.DUPLICATE, (c["id"],))
            move(unit, c["id"], c["amount"], c["key"], via)
            if c["event"]:
                via.execute(unit.connect(via.orders), *protocol.OUTBOX.insert(protocol.event_of(c["event"])))
            unit.respond(str(c["id"]))
            if c["hang"]:
                protocol.say({"hanging": True})
                threading.Event().wait()
            if c["fail"]:
                raise protocol.Own

        reply["ran"] = False
        return client.atomic(run, name=c["name"], timeout=c["timeout"])

    def listen(self, c, reply):
        routes = {"/join": wsgi.Middleware(join, client), "/step": step}
        server = simple_server.make_server("127.0.0.1", 0, lambda e, s: routes[e["PATH_INFO"]](e, s), Server)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return {"url": f"http://127.0.0.1:{server.server_port}"}

    def span(self, c, reply):
        limit = c["timeout"]
        with (
            client.begin(name=c["name"], timeout=limit) as tx,
            httpx.Client(timeout=limit, trust_env=False) as web,
        ):
            if c["key"]:
                tx.prepare(ops.add(c["key"], 1), timeout=limit)
            for url in c["urls"]:
                if not tx.send(lambda headers, url=url: web.post(url, headers=headers)).is_success:
                    raise protocol.Own
            if c["fail"]:
                raise protocol.Own
            return tx.commit(timeout=limit)

    def saga(self, c, reply):
        try:
            return {"state": client.sagas.run(c["name"], c["definition"], timeout=c["timeout"]).state}
        except decree.Aborted:
            reply["state"] = client.sagas.show(c["name"]).state
            raise

    def consume(self, c, reply):
        inbox, event = barrier.Barrier(getattr(plain, c["resource"])), protocol.event_of(c["event"])
        ran = inbox.consume("conformance", event, lambda db: plain.change(db, c["id"], c["amount"]))
        return {"duplicate": not ran}

    def work(self, c, reply):
        threading.Thread(target=client.workflows.serve, args=(order, wrap, fan), daemon=True).start()

    def start(self, c, reply):
        input = json.loads(c["input"] or "null")
        client.workflows.start(workflow.Workflow(c["type"]), c["name"], input, timeout=c["timeout"])

    def signal(self, c, reply):
        value = json.loads(c["value"] or "null")
        client.workflows.find(order, c["name"]).signal(c["signal"], value, timeout=c["timeout"])

    def cancel(self, c, reply):
        client.workflows.find(order, c["name"]).cancel(timeout=c["timeout"])

    def result(self, c, reply):
        kind = workflow.Workflow(client.workflows.find(order, c["name"]).show().type)
        value = client.workflows.find(kind, c["name"]).result(timeout=c["timeout"])
        return {"value": json.dumps(value, separators=(",", ":"))}


def main():
    for line in sys.stdin:
        command, reply = protocol.command_of(line), {}
        try:
            done = getattr(Commands(), command["do"])(command, reply)
            reply |= protocol.result_of(done) if isinstance(done, decree.Result) else done or {}
        except Exception as error:
            reply |= protocol.failure_of(error)
        protocol.say(reply)
