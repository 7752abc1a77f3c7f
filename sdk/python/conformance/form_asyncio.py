"""The commands, through the asyncio form."""

import asyncio
import contextlib
import functools
import json
import os
import socket
import sys

import httpx
import protocol
import stores
import uvicorn

import decree
import decree.psycopg
import decree.pymysql
from decree import asgi, barrier, ops, signature, workflow

client = decree.AsyncClient(os.environ["DECREE_ENDPOINTS"])
background = []


class Drivers:
    orders = decree.psycopg.AsyncDatabase("orders", stores.URLS["orders"])
    billing = decree.pymysql.AsyncDatabase("billing", stores.URLS["billing"])

    async def execute(self, connection, statement, args=None):
        return await connection.execute(statement, args)

    async def change(self, connection, id, amount):
        return (await connection.execute(protocol.CHANGE, (amount, id))).rowcount


class Mapped:
    """An ORM in a thread, except that SQLAlchemy reaches PostgreSQL by its own asyncio form."""

    def __init__(self, name):
        self.orm = orm = stores.via(name)
        self.orders, self.billing = decree.Threaded(orm.orders), decree.Threaded(orm.billing)
        if name == "sqlalchemy":
            from sqlalchemy.ext.asyncio import create_async_engine

            from decree.sqlalchemy import AsyncDatabase

            self.orders = AsyncDatabase("orders", create_async_engine(orm.url))

    def run(self, handle, fn, *args):
        run = handle.run if isinstance(handle, decree.InThread) else handle.run_sync
        return run(lambda inner: fn(inner, *args))

    async def execute(self, handle, statement, args=None):
        return await self.run(handle, self.orm.execute, statement, args)

    async def change(self, handle, id, amount):
        return await self.run(handle, self.orm.change, id, amount)


plain, mapped = Drivers(), functools.cache(Mapped)


async def change(unit, resource, id, amount, via=plain):
    unit.expect_rows(await via.change(await unit.connect(getattr(via, resource)), id, amount), 1)


async def move(unit, id, amount, key, via=plain):
    await change(unit, "orders", id, -amount, via)
    await change(unit, "billing", id, amount, via)
    if key:
        unit.apply(ops.add(key, 1))


async def given(value):
    return value


@workflow.define("order")
async def order(w, input):
    prefix, id, amount = input["prefix"], input["id"], input["amount"]

    async def count(key):
        await client.execute(ops.add(prefix + key, 1), name=workflow.attempt().key)
        return workflow.attempt().key

    async def pay(unit):
        await move(unit, id, amount, prefix + "paid")
        return amount

    key = await w.step("reserve", lambda: count("reserved"), undo=lambda: count("released"))
    paid = await w.atomic("pay", pay, undo=lambda unit: move(unit, id, -amount, prefix + "refunded"))
    if (approval := await w.wait_for("approved")) == "no":
        raise workflow.Failure("not approved")
    await w.sleep("cool-off", 0.01)
    return {"key": key, "paid": paid, "wrapped": await w.child("wrap", wrap, approval)}


@workflow.define("wrap")
async def wrap(w, input):
    return await w.step("paper", lambda: given([input]))


@workflow.define("fan")
async def fan(w, _):
    async def branch(w, i):
        first, go = await w.step("first", lambda: given(i)), await w.wait_for(f"go{i}")
        return await w.step("second", lambda: given(first + go))

    return await w.all(*(w.go(lambda w, i=i: branch(w, i)) for i in range(3)))


async def answer(send, reply):
    headers = [(name.encode(), value.encode()) for name, value in reply.headers.items()]
    await send({"type": "http.response.start", "status": reply.status, "headers": headers})
    await send({"type": "http.response.body", "body": reply.body})


async def join(scope, receive, send):
    query, unit = protocol.query_of(scope["query_string"].decode()), asgi.current_unit()
    await change(unit, query["resource"], query["id"], query["amount"])
    if query["key"]:
        unit.apply(ops.add(query["key"], 1))
    await answer(send, barrier.Reply(200))


async def step(scope, receive, send):
    query = protocol.query_of(scope["query_string"].decode())
    target, header = f"/step?{scope['query_string'].decode()}", httpx.Headers(scope["headers"]).get
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")

    async def handle(connection):
        await plain.change(connection, query["id"], query["amount"])
        if query["refuse"]:
            raise decree.Refused("it was told to refuse")

    try:
        signature.verify(os.environ["SERVICE_KEY"], target, header, body)
        call = barrier.Call.read(target, header, body)
        reply = await barrier.AsyncBarrier(getattr(plain, query["resource"])).handle(call, handle)
    except decree.Error as error:
        reply = barrier.Reply(401 if isinstance(error, decree.Denied) else 400)
    await answer(send, reply)


async def service(scope, receive, send):
    await {"/join": asgi.Middleware(join, client), "/step": step}[scope["path"]](scope, receive, send)


class Commands:
    """Each takes a command, and the reply's fields that hold after a failure too."""

    async def hello(self, c, reply):
        return {"vias": stores.VIAS}

    async def execute(self, c, reply):
        return await client.execute(*map(protocol.op_of, c["ops"]), name=c["name"], timeout=c["timeout"])

    async def increment(self, c, reply):
        async def run(tx):
            reply["runs"] += 1
            numbers = []
            for key in c["keys"]:
                numbers.append((await tx.get(key)).number)
                reply["torn"] |= numbers[-1] != numbers[0]
                tx.put(key, str(numbers[-1] + 1))
            tx.respond(str(numbers[0] + 1))
            if c["fail"]:
                raise protocol.Own

        reply.update(runs=0, torn=False)
        isolation = c["isolation"] or "serializable"
        return await client.transact(run, name=c["name"], isolation=isolation, timeout=c["timeout"])

    async def snapshot(self, c, reply):
        return {"at": await client.take_snapshot(timeout=c["timeout"])}

    async def scan(self, c, reply):
        async with client.view(c["at"]) if c["at"] else contextlib.nullcontext(client) as reader:
            reads = [read async for read in reader.scan(c["prefix"], timeout=c["timeout"])]
        return {"reads": protocol.reads_of(reads)}

    async def sum(self, c, reply):
        async with client.snapshot(plain.orders, plain.billing, timeout=c["timeout"]) as view:
            orders = await view.connection(plain.orders).execute(protocol.SUM)
            billing = await view.connection(plain.billing).execute(protocol.SUM)
            reply.update(orders=str((await orders.fetchone())[0]), billing=str(billing.fetchone()[0]))
            return {"reads": protocol.reads_of([await view.get(c["key"])])}

    async def transfer(self, c, reply):
        via = plain if c["via"] in ("", "drivers") else mapped(c["via"])

        async def run(unit):
            reply["ran"] = True
            if c["swallow"]:
                with contextlib.suppress(Exception):
                    await via.execute(await unit.connect(via.billing), protocol.DUPLICATE, (c["id"],))
            await move(unit, c["id"], c["amount"], c["key"], via)
            if c["event"]:
                insert = protocol.OUTBOX.insert(protocol.event_of(c["event"]))
                await via.execute(await unit.connect(via.orders), *insert)
            unit.respond(str(c["id"]))
            if c["hang"]:
                protocol.say({"hanging": True})
                await asyncio.Event().wait()
            if c["fail"]:
                raise protocol.Own

        reply["ran"] = False
        return await client.atomic(run, name=c["name"], timeout=c["timeout"])

    async def listen(self, c, reply):
        listener = socket.create_server(("127.0.0.1", 0))
        server = uvicorn.Server(uvicorn.Config(service, lifespan="off", log_level="warning"))
        background.append(asyncio.create_task(server.serve([listener])))
        return {"url": f"http://127.0.0.1:{listener.getsockname()[1]}"}

    async def span(self, c, reply):
        limit = c["timeout"]
        async with (
            await client.begin(name=c["name"], timeout=limit) as tx,
            httpx.AsyncClient(timeout=limit, trust_env=False) as web,
        ):
            if c["key"]:
                await tx.prepare(ops.add(c["key"], 1), timeout=limit)
            for url in c["urls"]:
                if not (await tx.send(lambda headers, url=url: web.post(url, headers=headers))).is_success:
                    raise protocol.Own
            if c["fail"]:
                raise protocol.Own
            return await tx.commit(timeout=limit)

    async def saga(self, c, reply):
        try:
            return {"state": (await client.sagas.run(c["name"], c["definition"], timeout=c["timeout"])).state}
        except decree.Aborted:
            reply["state"] = (await client.sagas.show(c["name"])).state
            raise

    async def consume(self, c, reply):
        inbox, event = barrier.AsyncBarrier(getattr(plain, c["resource"])), protocol.event_of(c["event"])
        ran = await inbox.consume("conformance", event, lambda db: plain.change(db, c["id"], c["amount"]))
        return {"duplicate": not ran}

    async def work(self, c, reply):
        background.append(asyncio.create_task(client.workflows.serve(order, wrap, fan)))

    async def start(self, c, reply):
        input = json.loads(c["input"] or "null")
        await client.workflows.start(workflow.Workflow(c["type"]), c["name"], input, timeout=c["timeout"])

    async def signal(self, c, reply):
        value = json.loads(c["value"] or "null")
        await client.workflows.find(order, c["name"]).signal(c["signal"], value, timeout=c["timeout"])

    async def cancel(self, c, reply):
        await client.workflows.find(order, c["name"]).cancel(timeout=c["timeout"])

    async def result(self, c, reply):
        kind = workflow.Workflow((await client.workflows.find(order, c["name"]).show()).type)
        value = await client.workflows.find(kind, c["name"]).result(timeout=c["timeout"])
        return {"value": json.dumps(value, separators=(",", ":"))}


async def serve():
    while line := await asyncio.to_thread(sys.stdin.readline):
        command, reply = protocol.command_of(line), {}
        try:
            done = await getattr(Commands(), command["do"])(command, reply)
            reply |= protocol.result_of(done) if isinstance(done, decree.Result) else done or {}
        except Exception as error:
            reply |= protocol.failure_of(error)
        protocol.say(reply)


def main():
    asyncio.run(serve())
