"""The two databases, by each way of reaching them. An ORM is loaded when it is first used."""

import functools
import os
from urllib.parse import unquote, urlsplit

from protocol import CHANGE

import decree.psycopg
import decree.pymysql

VIAS = ["drivers", "sqlalchemy", "django"]
URLS = {name: os.environ[name.upper() + "_URL"].partition("?")[0] for name in ("orders", "billing")}


class Drivers:
    def __init__(self):
        self.orders = decree.psycopg.Database("orders", URLS["orders"])
        self.billing = decree.pymysql.Database("billing", URLS["billing"])

    def connect(self, unit, resource):
        return unit.connect(getattr(self, resource))

    def execute(self, connection, statement, args=None):
        cursor = connection.cursor()
        cursor.execute(statement, args)
        return cursor

    def change(self, connection, id, amount):
        return self.execute(connection, CHANGE, (amount, id)).rowcount


class SQLAlchemy:
    def __init__(self):
        import sqlalchemy
        from sqlalchemy import orm

        from decree.sqlalchemy import Database

        class Base(orm.DeclarativeBase):
            pass

        class Account(Base):
            __tablename__ = "accounts"
            id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
            balance: orm.Mapped[int] = orm.mapped_column(sqlalchemy.BigInteger)

        self.account = Account
        self.url = sqlalchemy.make_url(URLS["orders"]).set(drivername="postgresql+psycopg")
        billing = sqlalchemy.make_url(URLS["billing"]).set(drivername="mysql+pymysql")
        self.orders = Database("orders", sqlalchemy.create_engine(self.url))
        self.billing = Database("billing", sqlalchemy.create_engine(billing))

    def connect(self, unit, resource):
        return unit.connect(getattr(self, resource))

    def execute(self, session, statement, args=None):
        return session.connection().exec_driver_sql(statement, args)

    def change(self, session, id, amount):
        if account := session.get(self.account, id, with_for_update=True):
            account.balance += amount
            session.commit()
        return int(account is not None)


class Django(Drivers):
    def __init__(self):
        import django
        import pymysql
        from django.conf import settings
        from django.db import models

        from decree.django import Database

        def setting(engine, url):
            parts = urlsplit(url)
            login = {"USER": unquote(parts.username or ""), "PASSWORD": unquote(parts.password or "")}
            place = {"HOST": parts.hostname, "PORT": parts.port, "NAME": parts.path[1:]}
            return {"ENGINE": "django.db.backends." + engine, **login, **place}

        pymysql.install_as_MySQLdb()
        orders, billing = setting("postgresql", URLS["orders"]), setting("mysql", URLS["billing"])
        settings.configure(DATABASES={"default": orders, "billing": billing})
        django.setup()

        class Account(models.Model):
            id = models.IntegerField(primary_key=True)
            balance = models.BigIntegerField()

            class Meta:
                app_label, db_table = "shop", "accounts"

        self.accounts, self.balance = Account.objects, models.F("balance")
        self.orders, self.billing = Database("orders"), Database("billing", "billing")

    def connect(self, unit, resource):
        """Leaves that to the ORM's first call."""
        from django.db import connections

        return connections["default" if resource == "orders" else resource]

    def change(self, connection, id, amount):
        from django.db import transaction

        with transaction.atomic(connection.alias):
            return self.accounts.using(connection.alias).filter(id=id).update(balance=self.balance + amount)


@functools.cache
def via(name):
    return {"drivers": Drivers, "sqlalchemy": SQLAlchemy, "django": Django}[name]()
