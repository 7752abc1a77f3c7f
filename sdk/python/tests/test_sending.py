import asyncio

import pytest
from conftest import CLUSTER, COMMITTED, DROP, HANG

import decree
from decree import ops


@pytest.fixture(params=["blocking", "asyncio"])
def execute(request):
    def call(endpoints, *operations, **options):
        async def in_loop():
            async with decree.AsyncClient(endpoints) as client:
                return await client.execute(*operations, **options)

        if request.param == "asyncio":
            return asyncio.run(in_loop())
        with decree.Client(endpoints) as client:
            return client.execute(*operations, **options)

    return call


def test_a_resend_has_the_same_id_and_names_the_cluster(execute, make_node):
    first, second = make_node(), make_node()
    first.on("txn", DROP)
    second.on("txn", COMMITTED)
    execute([first.address, second.address], ops.add("k", 2**63 - 1))
    [lost], [answered] = first.got("txn"), second.got("txn")
    assert lost["request_id"] == answered["request_id"]
    assert answered["operations"] == [{"add": {"key": "k", "delta": "9223372036854775807"}}]
    assert answered["age_ns"] == str(2**60 + 1)
    assert second.calls[-1][2]["Decree-Cluster"] == CLUSTER


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ([(400, {"code": 3, "message": "bad"})], decree.Invalid),
        ([(401, {"code": 16, "message": "who"})], decree.Denied),
        ([(503, {"code": 14, "message": "no majority"})], decree.Unavailable),
        ([(504, {"code": 4, "message": "no room"})], decree.Unknown),
        ([(503, "<h1>no upstream</h1>")], decree.Unknown),
        ([(503, '{"code": 14, "message": "a gateway lost the reply"}')], decree.Unknown),
        ([(200, {"status": "a proxy's page"})], decree.Unknown),
        ([DROP, (400, {"code": 3, "message": "expired"})], decree.Unknown),
        ([{"outcome": "aborted", "cause": "out_of_bounds"}], decree.CheckFailed),
    ],
)
def test_only_a_nodes_own_refusal_means_that_nothing_changed(execute, node, script, error):
    node.on("txn", *script)
    with pytest.raises(error):
        execute(node.address, ops.put("k", b"\xff"), timeout=1)


def test_a_hung_node_is_left(make_node):
    hung, well = make_node(), make_node()
    hung.on("txn", HANG)
    hung.on("/health", HANG)
    well.on("txn", COMMITTED)
    assert decree.Client([hung.address, well.address]).execute(ops.delete("k")).outcome == "committed"


def test_a_conflict_runs_the_function_again(node):
    def read(value):
        return COMMITTED | {
            "at": "t",
            "reads": [{"key": "k", "found": True, "value": value, "version": value}],
        }

    node.on("txn", read("1"), {"outcome": "aborted", "cause": "stale_read"}, read("5"), COMMITTED)
    decree.Client(node.address).transact(lambda tx: tx.apply(ops.add("j", tx.get("k").number)))
    assert node.got("txn")[-1]["operations"] == [
        {"check": {"key": "k", "version": "5"}},
        {"add": {"key": "j", "delta": "5"}},
    ]


@pytest.mark.parametrize(
    "bad",
    [
        lambda: ops.add("k", 2**63),
        lambda: ops.add("k", 1.0),
        lambda: ops.put("k", 1),
        lambda: ops.get("\ud800"),
        lambda: decree.Client("no-port"),
        lambda: decree.Client("node.invalid:7401", token="in-the-clear"),
        lambda: decree.Outbox("mysql", "a`b"),
    ],
)
def test_bad_input_is_invalid(bad):
    with pytest.raises(decree.Invalid):
        bad()


def test_an_input_too_long_for_the_url_is_not_sent(node):
    with pytest.raises(decree.Invalid, match="in the URL"):
        decree.Client(node.address).sagas.start("s", "steps: []", "x" * 20_000)
    assert not node.got("saga/start")
