package decree.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertSame;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.zaxxer.hikari.HikariDataSource;
import decree.AbortedException;
import decree.DecreeTransactionManager;
import decree.Op;
import decree.RefusedException;
import decree.Result;
import decree.TransactionOptions;
import decree.UnknownOutcomeException;
import decree.rig.Shop;
import decree.rig.Steps;
import decree.rig.Store;
import decree.rig.Tap;
import jakarta.transaction.RollbackException;
import jakarta.transaction.Transaction;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.sql.Statement;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Set;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.junit.jupiter.params.provider.ValueSource;

/** What an application can and cannot do with a transaction's connections. */
class ConnectionTest extends ShopCase {
  @ParameterizedTest
  @EnumSource
  void refusesWhatTheNodesCannotRecover(Store store) throws Exception {
    String elsewhere = System.getenv(store.resource.toUpperCase(Locale.ROOT) + "_URL")
        .replace("/" + store.resource, store == Store.POSTGRES ? "/postgres" : "/mysql");
    try (HikariDataSource other = store.pool(elsewhere)) {
      Map<DataSource, String> reasons = Map.of(manager.dataSource(store.resource, other), "another database",
          manager.dataSource(store == Store.POSTGRES ? "billing" : "orders", Shop.pool(store)), "another database",
          manager.dataSource("stock", Shop.pool(store)), "knows no resource");
      assertMentions("no resource name", assertThrows(RefusedException.class, () -> manager.dataSource("a'b", Shop.pool(store))));
      for (Map.Entry<DataSource, String> each : reasons.entrySet()) {
        manager.begin();
        assertMentions(each.getValue(), assertThrows(SQLException.class, each.getKey()::getConnection));
        assertThrows(SQLException.class, each.getKey()::getConnection);
        assertThrows(RollbackException.class, manager::commit);
      }
    }
  }

  @Test
  void refusesAServerThatMayLoseABranch() throws Exception {
    Store.update(Shop.pool(Store.MARIADB), "SET GLOBAL innodb_flush_log_at_trx_commit = 2");
    try {
      manager.begin();
      assertMentions("SET GLOBAL innodb_flush_log_at_trx_commit = 1", assertThrows(SQLException.class, billing::getConnection));
      manager.rollback();
    } finally {
      Store.update(Shop.pool(Store.MARIADB), "SET GLOBAL innodb_flush_log_at_trx_commit = 1");
    }
    Shop.await("billing is taken again", () -> {
      try {
        return manager.atomic(TransactionOptions.DEFAULT, transaction -> transfer(Shop.account())) != null;
      } catch (AbortedException e) {
        return false;
      }
    });
  }

  @ParameterizedTest
  @EnumSource
  void abortsAfterAnIgnoredError(Store store) throws Exception {
    for (boolean alone : List.of(true, false)) {
      int id = Shop.account();
      manager.begin();
      if (!alone) {
        transfer(sources, store == Store.POSTGRES ? Store.MARIADB : store, id);
      }
      Store.update(sources.get(store), Store.add(id, 1));
      SQLException error = assertThrows(SQLException.class, () -> Store.update(sources.get(store), Store.add(id, -500)));
      assertSame(error, assertThrows(RollbackException.class, manager::commit).getCause().getCause());
      Shop.expectUntouched(id);
    }
  }

  @ParameterizedTest
  @EnumSource
  void goesOnAfterARollbackToASavepoint(Store store) throws Exception {
    int id = Shop.account();
    manager.begin();
    try (Connection connection = sources.get(store).getConnection()) {
      Savepoint savepoint = connection.setSavepoint();
      assertThrows(SQLException.class, () -> Store.update(connection, Store.add(id, -500)));
      connection.rollback(savepoint);
      Store.update(connection, "SAVEPOINT as_sql");
      assertThrows(SQLException.class, () -> Store.update(connection, Store.add(id, -500)));
      connection.prepareStatement("rollback to savepoint AS_SQL").execute();
    }
    transfer(sources, store == Store.POSTGRES ? Store.MARIADB : store, id);
    manager.commit();
    Shop.expect(id, 70, 130);
  }

  @ParameterizedTest
  @EnumSource(names = {"MARIADB", "CONNECTOR_J"})
  void takesNoSavepointFromAfterTheError(Store store) throws Exception {
    int id = Shop.account();
    manager.begin();
    transfer(sources, store, id);
    try (Connection connection = sources.get(store).getConnection()) {
      Savepoint moved = connection.setSavepoint("here");
      assertThrows(SQLException.class, () -> Store.update(connection, Store.add(id, -500)));
      connection.rollback(connection.setSavepoint("here"));
      connection.rollback(moved);
    }
    assertThrows(RollbackException.class, manager::commit);
    Shop.expectUntouched(id);
  }

  @ParameterizedTest
  @EnumSource
  void letsNoConnectionEndItsTransaction(Store store) throws Exception {
    int id = Shop.account();
    manager.begin();
    Connection connection = sources.get(store).getConnection();
    PreparedStatement statement = connection.prepareStatement(Store.add(id, 1));
    statement.executeUpdate();
    assertFalse(connection.getAutoCommit());
    assertThrows(SQLException.class, connection::commit);
    assertThrows(SQLException.class, () -> connection.setAutoCommit(true));
    assertSame(connection, statement.getConnection());
    assertSame(connection, connection.getMetaData().getConnection());
    assertSame(connection, connection.createStatement().executeQuery("SELECT 1").getStatement().getConnection());
    assertThrows(SQLException.class, connection::rollback);
    assertThrows(RollbackException.class, manager::commit);

    // By now the pool may have given the connection to somebody else.
    assertThrows(SQLException.class, statement::executeUpdate);
    assertTrue(connection.isClosed());
    statement.close();
    connection.close();
    Shop.expectUntouched(id);
  }

  @ParameterizedTest
  @ValueSource(strings = {"ROLLBACK", "/* */ abort", "SELECT 1; ROLLBACK AND CHAIN", "unwrap"})
  void noticesThatPostgresWasToldToEnd(String sql) throws Exception {
    int id = Shop.account();
    manager.begin();
    transfer(id);
    try (Connection connection = orders.getConnection(); Statement statement = connection.createStatement()) {
      if (sql.equals("unwrap")) {
        ((Connection) connection.unwrap(org.postgresql.PGConnection.class)).rollback();
      } else {
        statement.execute(sql);
      }
      Store.update(connection, Store.add(id, 1));
    }
    assertMentions("a statement ended the transaction", assertThrows(RollbackException.class, manager::commit));
    Shop.expectUntouched(id);
  }

  @Test
  void refusesAConnectionFromBeforeTheTransaction() throws Exception {
    int id = Shop.account();
    try (Connection early = orders.getConnection()) {
      manager.begin();
      Store.update(billing, Store.add(id, 30));
      assertMentions("from before the transaction", assertThrows(SQLException.class, () -> Store.update(early, Store.add(id, -30))));
      assertThrows(RollbackException.class, manager::commit);
      Store.update(early, Store.add(id, 1));
    }
    Shop.expect(id, 101, 100);
  }

  @Test
  void refusesAConnectionOfASuspendedTransaction() throws Exception {
    int id = Shop.account();
    manager.begin();
    try (Connection outer = orders.getConnection()) {
      Transaction suspended = manager.suspend();
      try {
        assertThrows(UnknownOutcomeException.class, () -> manager.atomic(TransactionOptions.named("suspended"), transaction ->
            assertMentions("another transaction", assertThrows(SQLException.class, () -> Store.update(outer, Store.add(id, -30))))));
      } finally {
        manager.resume(suspended);
      }
      Store.update(outer, Store.add(id, 1));
    }
    manager.commit();
    Shop.expect(id, 101, 100);
    assertEquals(Result.Outcome.UNKNOWN, Shop.CLIENT.outcome("suspended").outcome());
  }

  /** With a fail-over URL, the driver connects anew within whichever call finds its session gone. */
  @ParameterizedTest
  @ValueSource(strings = {"statement", "isValid", "setCatalog", "metadata", "unwrapped"})
  void commitsNothingAfterTheDriverReconnects(String call) throws Exception {
    int id = Shop.account();
    try (HikariDataSource pool = Store.MARIADB.pool()) {
      pool.setJdbcUrl(pool.getJdbcUrl().replace("mariadb:", "mariadb:sequential:"));
      DataSource source = manager.dataSource("billing", pool);
      manager.begin();
      try (Connection connection = source.getConnection()) {
        Store.update(connection, Store.add(id, 1));
        kill(Shop.value(source, "SELECT CONNECTION_ID()"));
        Connection used = call.equals("unwrapped") ? connection.unwrap(org.mariadb.jdbc.Connection.class) : connection;
        if (call.equals("isValid")) {
          assertFalse(used.isValid(10));
        } else {
          assertEquals("25S03", assertThrows(SQLException.class, () -> {
            switch (call) {
              case "setCatalog" -> used.setCatalog("mysql");
              case "metadata" -> used.getMetaData().getTables(null, null, "accounts", null);
              default -> Store.update(used, Store.add(id, 1));
            }
          }).getSQLState());
        }
        if (used == connection) {
          assertMentions("the transaction has failed", assertThrows(SQLException.class, () -> Store.update(used, Store.add(id, 30))));
        } else {
          Store.update(used, Store.add(id, 30));
        }
      }
      RollbackException rollback = assertThrows(RollbackException.class, manager::commit);
      if (!call.equals("unwrapped")) {
        assertEquals("unavailable", ((AbortedException) rollback.getCause()).result().cause());
      }
      Shop.expectUntouched(id);
    }
  }

  private static void kill(String session) throws Exception {
    DataSource pool = Shop.pool(Store.MARIADB);
    Store.update(pool, "KILL CONNECTION " + session);
    Shop.await("the session is gone", () -> Shop.value(pool, "SELECT id FROM information_schema.processlist WHERE id = " + session) == null);
  }

  @ParameterizedTest
  @EnumSource
  void worksOnAPoolWithoutAutoCommit(Store store) throws Exception {
    int id = Shop.account();
    try (HikariDataSource pool = store.pool()) {
      pool.setAutoCommit(false);
      pool.setMaximumPoolSize(1);
      DataSource source = manager.dataSource(store.resource, pool);
      Connection physical;
      try (Connection connection = pool.getConnection()) {
        physical = connection.unwrap(Connection.class);
      }
      for (int round = 0; round < 2; round++) {
        manager.atomic(transaction -> {
          Store.update(source, Store.add(id, 1));
          transaction.apply(Op.add("no-auto-commit", 1));
        });
      }
      try (Connection connection = pool.getConnection()) {
        assertFalse(connection.getAutoCommit());
        assertEquals(0, connection.getNetworkTimeout());
        assertSame(physical, connection.unwrap(Connection.class));
      }
    }
    assertEquals(102, Shop.balance(store, id));
  }

  @ParameterizedTest
  @EnumSource(names = {"MARIADB", "CONNECTOR_J"})
  void detachesABranchAtItsPrepare(Store store) throws Exception {
    int id = Shop.account();
    // The application freezes with its connections open, and the nodes must free the rows all the same.
    Map<Store, DataSource> freezing = sourcesOf(manager, pool -> Steps.of(pool, (step, done) -> {
      if (done && step.contains("XA PREPARE")) {
        Shop.expectUntouched(id);
      }
    }));
    manager.setTransactionTimeout(1);
    manager.begin();
    transfer(freezing, store, id);
    assertThrows(RollbackException.class, manager::commit);
  }

  @Test
  void commitsOneDatabaseWithoutTheCluster() throws Exception {
    try (Tap tap = new Tap()) {
      DecreeTransactionManager tapped = new DecreeTransactionManager(tap.client());
      Map<Store, DataSource> own = sourcesOf(tapped, pool -> pool);
      int id = Shop.account();
      for (Store store : Store.values()) {
        tapped.begin();
        Store.update(own.get(store), Store.add(id, 1));
        tapped.commit();
      }
      Shop.expect(id, 101, 102);
      assertEquals(Set.of("/v1/clock", "/v1/resource"), Set.copyOf(tap.routes));
    }
  }
}
