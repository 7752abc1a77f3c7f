"""Moves money from PostgreSQL to MariaDB: shop.py transfer NAME | worker | order NAME"""

import os
import sys

import decree
import decree.psycopg
import decree.pymysql
from decree import workflow

client = decree.Client(os.environ["DECREE_ENDPOINTS"])
orders = decree.psycopg.Database("orders", os.environ["ORDERS_URL"].partition("?")[0])
billing = decree.pymysql.Database("billing", os.environ["BILLING_URL"].partition("?")[0])


def move(unit: decree.Unit, account: int) -> None:
    change = "UPDATE accounts SET balance = balance + %s WHERE id = %s"
    unit.expect_rows(unit.connect(orders).execute(change, (-30, account)).rowcount, 1)
    unit.expect_rows(unit.connect(billing).cursor().execute(change, (30, account)), 1)


def pay(unit: decree.Unit) -> None:
    move(unit, 2)
    print("paid", flush=True)


@workflow.define("order")
def order(w: workflow.Context, _: None) -> str:
    w.step("reserve", lambda: print("reserved", flush=True))
    w.atomic("pay", pay)
    w.wait_for("approved")
    return "shipped"


match sys.argv[1:]:
    case ["transfer", name]:
        result = client.atomic(lambda unit: move(unit, 1), name=name)
        print(f"committed {name}" + (" (replayed)" if result.replayed else ""), flush=True)
    case ["worker"]:
        client.workflows.serve(order)
    case ["order", name]:
        client.workflows.start(order, name, None)
        print(f"started {name}", flush=True)
    case _:
        sys.exit(__doc__)
