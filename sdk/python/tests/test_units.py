import asyncio
import contextlib
import types

import pytest
from conftest import CLUSTER, COMMITTED, DROP, HANG, TRANSACTION, ServerError

import decree
from decree import asgi, barrier, ops, wsgi

DUPLICATE = ServerError(1062, "23000")


def work(db, *statements):
    def run(unit):
        unit.apply(ops.add("k", 1))
        for statement in statements:
            with contextlib.suppress(ServerError):
                unit.connect(db).run(statement, DUPLICATE if statement == "fail" else None)

    return run


@pytest.mark.parametrize(
    ("reply", "error", "end"),
    [
        (COMMITTED | {"verdict": "commit"}, None, ["COMMIT"]),
        (COMMITTED | {"verdict": "roll_back", "replayed": True}, None, ["ROLLBACK"]),
        ({"outcome": "aborted", "verdict": "roll_back"}, decree.Aborted, ["ROLLBACK"]),
        ((400, {"code": 3, "message": "bad"}), decree.Invalid, ["ROLLBACK"]),
        ({"outcome": "unknown", "verdict": "wait"}, decree.Unknown, []),
        ((502, "a proxy"), decree.Unknown, []),
        (DROP, decree.Unknown, []),
    ],
)
def test_a_prepared_branch_ends_only_on_the_clusters_word(node, db, reply, error, end):
    node.on("txn", reply)
    with pytest.raises(error) if error else contextlib.nullcontext():
        decree.Client(node.address).atomic(work(db, "update"), timeout=2)
    assert db.verbs() == ["START", "END", "PREPARE", *end]


def test_a_cancel_leaves_a_sent_vote_to_the_cluster(node, db):
    async def main():
        async def run(unit):
            await unit.connect(decree.Threaded(db))
            unit.apply(ops.add("k", 1))

        task = asyncio.create_task(decree.AsyncClient(node.address).atomic(run))
        assert await asyncio.to_thread(node.hung.wait, 5)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    node.on("txn", HANG)
    asyncio.run(main())
    assert db.verbs() == ["START", "END", "PREPARE"]
    assert db.reusable


@pytest.mark.parametrize(
    ("statements", "commits"),
    [
        (["fail", "update"], False),
        (["SAVEPOINT `a`", "fail", "ROLLBACK TO SAVEPOINT `a`"], True),
        (["fail", "SAVEPOINT a", "ROLLBACK TO a"], False),
        (["SAVEPOINT a", "fail", "SAVEPOINT a", "ROLLBACK TO a"], False),
    ],
)
def test_an_ignored_failure_aborts_unless_a_savepoint_undoes_it(node, db, statements, commits):
    node.on("txn", COMMITTED | {"verdict": "commit"})
    with contextlib.nullcontext() if commits else pytest.raises(decree.Aborted):
        decree.Client(node.address).atomic(work(db, *statements))
    assert db.verbs()[-1] == ("COMMIT" if commits else "ROLLBACK")


@pytest.mark.parametrize(("failure", "consumed"), [(DUPLICATE, True), (ServerError(1213, "40001"), False)])
def test_only_the_datas_answer_consumes_a_name(node, db, failure, consumed):
    with pytest.raises(decree.Aborted if consumed else decree.Unknown) as caught:
        decree.Client(node.address).atomic(lambda unit: unit.connect(db).run("", failure), name="n")
    assert caught.value.__cause__ is failure
    assert bool(node.got("abort")) == consumed


def test_an_async_function_is_not_silently_left_out(node):
    async def run(unit):
        pass

    with pytest.raises(TypeError, match="asyncio form"):
        decree.Client(node.address).atomic(run)


def test_a_branch_has_the_id_that_recovery_looks_for(node, db):
    decree.Client(node.address).join(TRANSACTION, work(db, "update"))
    number = int(node.got("prepare")[0]["branches"][0]["number"])
    gtrid = f"decree1:{CLUSTER}:AAAAAAAAAY8AAQIDBAUGBwgJCgsAAAAA"
    assert f"XA START '{gtrid}','billing:{number:x}'" in db.statements


@pytest.fixture(params=["wsgi", "asgi"])
def serve(request, node):
    def by_wsgi(status, transaction):
        def app(environ, start):
            wsgi.current_unit()
            start(f"{status} Status", [])
            yield b"body"

        started = []
        environ = {"HTTP_DECREE_TRANSACTION": transaction} if transaction else {}
        wsgi.Middleware(app, decree.Client(node.address))(environ, lambda *args: started.extend(args))
        return int(started[0][:3]), dict(started[1]).get("Decree-Receipt")

    def by_asgi(status, transaction):
        async def app(scope, receive, send):
            asgi.current_unit()
            await send({"type": "http.response.start", "status": status})
            await send({"type": "http.response.body"})

        async def send(message):
            sent.append(message)

        sent, headers = [], [(b"decree-transaction", transaction.encode())] if transaction else []
        middleware = asgi.Middleware(app, decree.AsyncClient(node.address))
        asyncio.run(middleware({"type": "http", "headers": headers}, None, send))
        return sent[0]["status"], dict(sent[0]["headers"]).get(b"decree-receipt", b"").decode() or None

    return by_wsgi if request.param == "wsgi" else by_asgi


def test_middleware_gives_a_receipt_even_for_no_work(serve, node):
    assert serve(204, TRANSACTION) == (204, "r1")
    assert not node.got("commit")


def test_middleware_aborts_at_another_status(serve, node):
    assert serve(302, TRANSACTION) == (302, None)
    assert node.got("abort")[0]["transaction"] == TRANSACTION


def test_middleware_withholds_a_success_that_was_not_prepared(serve, node):
    node.on("prepare", {"receipt": "", "ended": {"outcome": "aborted"}})
    assert serve(200, TRANSACTION) == (409, None)


def test_middleware_commits_by_itself_without_the_header(serve, node):
    assert serve(200, None) == (200, None)
    assert len(node.got("commit")) == 1


def test_middleware_refuses_a_malformed_id(serve):
    assert serve(200, "1'; DROP") == (400, None)


def test_a_success_without_a_receipt_aborts_even_if_ignored(node):
    tx = decree.Client(node.address).begin()
    with pytest.raises(decree.NoReceipt):
        tx.send(lambda headers: types.SimpleNamespace(status=200, headers={}))
    with pytest.raises(decree.Aborted):
        tx.commit()
    assert not node.got("commit")


def test_a_refused_call_aborts_even_if_ignored(node):
    def missing(headers):
        return types.SimpleNamespace(status=404, headers={})

    client = decree.Client(node.address)
    with pytest.raises(decree.Aborted), client.begin() as tx:
        assert tx.send(missing).status == 404
    with pytest.raises(decree.Aborted):
        client.join(TRANSACTION, lambda unit: unit.send(missing))
    assert not node.got("commit") + node.got("prepare")


def test_receipts_from_further_services_are_passed_on(node):
    reply = types.SimpleNamespace(status_code=200, headers={"decree-receipt": "a, b"})
    client = decree.Client(node.address)
    with client.begin() as tx:
        tx.include(client.join(tx.id, lambda unit: unit.send(lambda headers: reply)).receipt)
    assert node.got("commit")[0]["receipts"] == ["r1", "a", "b"]


def test_a_lease_is_renewed_while_the_owner_blocks(node):
    node.on("renew", HANG)
    with decree.Client(node.address).begin():
        assert node.hung.wait(5)
    assert node.got("renew") == [{"transaction": TRANSACTION}]


def test_a_call_that_raises_aborts_a_join_even_if_ignored(node):
    def lost(headers):
        raise ConnectionError

    def run(unit):
        with contextlib.suppress(ConnectionError):
            unit.send(lost)

    with pytest.raises(decree.Aborted):
        decree.Client(node.address).join(TRANSACTION, run)
    assert not node.got("prepare")


def test_no_statement_of_a_barriers_handler_can_commit_by_itself(db):
    statements = []

    async def execute(statement, args=None):
        statements.append(statement)
        return [("new", None, None)]

    db.execute = execute
    assert barrier.Barrier(db).handle(barrier.Call("g", "b", "action"), lambda _: None).status == 200
    assert statements[:2] == ["SET autocommit = 0", "BEGIN"]
