import time

import pytest
from conftest import COMMITTED, ServerError

import decree
from decree import view

TOO_OLD = (400, {"code": 11, "message": "too old"})


def read(at):
    page = {"operation": 0, "version": "1", "next": ""}
    return COMMITTED | {"at": at, "reads": [{"key": "k"}], "pages": [page]}


@pytest.mark.parametrize("use", [lambda v: v.get("k"), lambda v: list(v.scan("k"))])
def test_a_view_refuses_an_answer_from_the_present(node, use):
    node.on("txn", read(""))
    with decree.Client(node.address).view("t") as fixed, pytest.raises(decree.WrongState):
        use(fixed)


@pytest.mark.parametrize("isolation", ["serializable", "snapshot"])
def test_a_transaction_refuses_an_answer_from_the_present(node, isolation):
    node.on("snapshot", {"at": "t"})
    node.on("txn", read("t"), read(""))
    with pytest.raises(decree.WrongState):
        decree.Client(node.address).transact(lambda tx: (tx.get("k"), tx.get("j")), isolation=isolation)


def test_an_empty_timestamp_is_refused(node):
    with pytest.raises(decree.Invalid), decree.Client(node.address).view(""):
        pass


def test_a_snapshot_is_kept_after_one_shard_has_dropped_it(node, monkeypatch):
    monkeypatch.setattr(view, "_KEEP_AFTER", 0.2)
    node.on("snapshot/keep", TOO_OLD)
    deadline = time.monotonic() + 5
    with decree.Client(node.address).view("t"):
        while len(node.got("snapshot/keep")) < 3:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_a_snapshot_that_ages_while_it_is_taken_is_a_conflict(node):
    node.on("txn", TOO_OLD, read("t"))
    assert decree.Client(node.address).transact(lambda tx: tx.get("k")).at == "t"


def test_a_snapshot_of_an_unknown_database_says_so(node, db):
    node.on("snapshot/hold", (404, {"code": 5, "message": "no such resource"}))
    with pytest.raises(decree.WrongResource), decree.Client(node.address).snapshot(db):
        pass


def test_a_snapshot_of_another_database_ends_its_hold_and_says_so(node, db):
    async def execute(statement, args=None):
        raise ServerError(1146, "42S02")

    db.execute = execute
    source = {"resource": "billing", "begin": [], "proof_query": "SELECT"}
    node.on("snapshot/hold", {"hold": "h", "sources": [source]})
    node.on("snapshot/release", (400, {"code": 3, "message": "no proofs"}))
    with pytest.raises(decree.WrongResource), decree.Client(node.address).snapshot(db):
        pass
    assert node.got("snapshot/release") == [{"hold": "h"}]
