"""Django's real ORM, on SQLite, which stands in for a branch in MySQL."""

import asyncio
import contextlib

import django
import pytest
from conftest import MySQL
from django.conf import settings
from django.db import connection, connections, models, transaction

import decree
import decree.django
from decree import barrier

SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": "file:shop?mode=memory&cache=shared"}
settings.configure(DATABASES={"default": dict(SQLITE), "outside": dict(SQLITE)})
django.setup()


class Item(models.Model):
    id = models.IntegerField(primary_key=True)

    class Meta:
        app_label = "shop"


class OwnError(Exception):
    pass


class Branch(MySQL):
    def __init__(self, raw, give):
        super().__init__()
        self.watch, self.raw, self.release = decree.sql.Watch("mysql"), raw, give

    async def execute(self, statement, args=None):
        for verb, plain in {"START": "BEGIN", "COMMIT": "COMMIT", "ROLLBACK": "ROLLBACK"}.items():
            if statement.startswith("XA " + verb):
                self.raw.execute(plain)
        return await super().execute(statement, args)


@pytest.fixture(autouse=True)
def billing(monkeypatch):
    async def adopt(raw, give):
        return Branch(raw, give)

    monkeypatch.setattr(decree.django, "adopt", adopt)
    connection.cursor().execute("CREATE TABLE shop_item (id INT PRIMARY KEY)")
    yield decree.django.Database("billing")
    connection.cursor().execute("DROP TABLE shop_item")


WRITES = {
    "create": lambda _: Item.objects.create(id=1),
    "atomic": lambda _: Item.objects.get_or_create(id=1),
    "first atomic": lambda _: transaction.atomic(lambda: Item.objects.create(id=1))(),
    "older cursor": lambda cursor: cursor.execute("INSERT INTO shop_item VALUES (1)"),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("fails", [False, True])
def test_a_write_before_connect_is_part_of_the_unit(node, write, fails):
    cursor = connection.cursor()

    def run(unit):
        WRITES[write](cursor)
        unit.connect(decree.django.Database("billing"))
        if fails:
            raise OwnError

    with pytest.raises(OwnError) if fails else contextlib.nullcontext():
        decree.Client(node.address).atomic(run)
    assert Item.objects.exists() != fails
    assert not connection.in_atomic_block


def test_on_commit_is_refused_before_connect_too(node):
    with pytest.raises(decree.Aborted):
        decree.Client(node.address).atomic(lambda _: transaction.on_commit(pytest.fail))


def test_an_isolation_level_that_comes_too_late_is_not_ignored(node, billing):
    with pytest.raises(decree.Aborted, match="isolation"):
        decree.Client(node.address).atomic(
            lambda unit: (Item.objects.count(), unit.connect(billing, "serializable"))
        )


def test_an_inner_unit_cannot_write_into_the_outer(node, billing):
    client = decree.Client(node.address)

    def outer(unit):
        unit.connect(billing)
        with pytest.raises(decree.Aborted):
            client.atomic(WRITES["first atomic"])

    client.atomic(outer)
    assert not Item.objects.exists()


def test_an_undeclared_alias_stays_outside(node):
    def run(unit):
        Item.objects.using("outside").create(id=1)
        raise OwnError

    with pytest.raises(OwnError):
        decree.Client(node.address).atomic(run)
    assert Item.objects.exists()
    connections["outside"].close()


def test_an_async_call_is_refused_and_aborts_even_if_ignored(node):
    async def run(unit):
        with pytest.raises(decree.WrongState):
            await Item.objects.acreate(id=1)

    with pytest.raises(decree.Aborted):
        asyncio.run(decree.AsyncClient(node.address).atomic(run))
    assert not Item.objects.exists()


def test_a_task_that_outlives_its_unit_is_refused(node):
    async def main():
        tasks, ended = [], asyncio.Event()

        async def late():
            await ended.wait()
            await Item.objects.acreate(id=1)

        async def run(unit):
            tasks.append(asyncio.create_task(late()))

        await decree.AsyncClient(node.address).atomic(run)
        ended.set()
        with pytest.raises(decree.WrongState):
            await tasks[0]

    asyncio.run(main())


def test_a_threaded_connection_runs_the_orm(node, billing):
    async def run(unit):
        await (await unit.connect(decree.Threaded(billing))).run(WRITES["atomic"])

    asyncio.run(decree.AsyncClient(node.address).atomic(run))
    assert Item.objects.exists()


def test_a_barriers_handler_cannot_write_past_its_record(db):
    async def execute(statement, args=None):
        return [("new", None, None)]

    db.execute = execute
    reply = barrier.Barrier(db).handle(barrier.Call("g", "b", "action"), lambda _: Item(id=1).save())
    assert reply.status == 500
    assert not Item.objects.exists()
