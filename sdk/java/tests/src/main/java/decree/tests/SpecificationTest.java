package decree.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.zaxxer.hikari.HikariDataSource;
import decree.DecreeTransactionManager;
import decree.Op;
import decree.rig.Shop;
import decree.rig.Store;
import jakarta.transaction.InvalidTransactionException;
import jakarta.transaction.NotSupportedException;
import jakarta.transaction.RollbackException;
import jakarta.transaction.Status;
import jakarta.transaction.Synchronization;
import jakarta.transaction.SystemException;
import jakarta.transaction.Transaction;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.Future;
import java.util.function.Function;
import javax.sql.XAConnection;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;
import org.postgresql.xa.PGXADataSource;

/** What Jakarta Transactions asks of a manager. */
class SpecificationTest extends ShopCase {
  @ParameterizedTest
  @EnumSource(names = {"MARIADB", "CONNECTOR_J"})
  void commitsAndRollsBack(Store store) throws Exception {
    int id = Shop.account();
    manager.begin();
    assertEquals(Status.STATUS_ACTIVE, manager.getStatus());
    transfer(sources, store, id);
    assertEquals("130", Shop.value(sources.get(store), "SELECT balance FROM accounts WHERE id = " + id));
    manager.rollback();
    Shop.expectUntouched(id);

    manager.begin();
    transfer(sources, store, id);
    manager.getTransaction().apply(Op.add("committed/" + store, 1));
    manager.commit();
    assertEquals(Status.STATUS_NO_TRANSACTION, manager.getStatus());
    // With no lock: the commit shows as soon as it has returned.
    assertEquals("70", Shop.value(orders, "SELECT balance FROM accounts WHERE id = " + id));
    assertEquals("130", Shop.value(billing, "SELECT balance FROM accounts WHERE id = " + id));
    assertEquals("1", Shop.CLIENT.execute(Op.get("committed/" + store)).reads().get(0).value());
  }

  @Test
  void refusesCallsOutOfTurn() throws Exception {
    assertThrows(IllegalStateException.class, manager::commit);
    assertThrows(IllegalStateException.class, manager::rollback);
    assertThrows(IllegalStateException.class, manager::setRollbackOnly);
    assertThrows(IllegalStateException.class, manager::getRollbackOnly);
    assertThrows(IllegalStateException.class, () -> manager.putResource("key", 1));
    assertThrows(SystemException.class, () -> manager.setTransactionTimeout(-1));
    assertThrows(SystemException.class, () -> manager.setTransactionTimeout(301));
    assertNull(manager.suspend());
    assertNull(manager.getTransactionKey());

    manager.begin();
    Transaction first = manager.getTransaction();
    assertThrows(NotSupportedException.class, manager::begin);
    assertThrows(IllegalStateException.class, () -> manager.resume(first));
    assertThrows(InvalidTransactionException.class, () -> new DecreeTransactionManager(Shop.CLIENT).resume(first));
    assertThrows(NullPointerException.class, () -> manager.putResource(null, 1));
    manager.commit();
    assertEquals(Status.STATUS_COMMITTED, first.getStatus());
    assertThrows(IllegalStateException.class, first::commit);
    assertThrows(IllegalStateException.class, first::rollback);
    assertThrows(IllegalStateException.class, first::setRollbackOnly);
    assertThrows(IllegalStateException.class, () -> first.registerSynchronization(synchronization(() -> 0, status -> { })));
  }

  @Test
  void rollsBackWhatIsMarked() throws Exception {
    int id = Shop.account();
    List<String> heard = new ArrayList<>();
    manager.begin();
    transfer(id);
    manager.registerInterposedSynchronization(synchronization(() -> heard.add("before"), status -> heard.add("after " + status)));
    manager.setRollbackOnly();
    assertTrue(manager.getRollbackOnly());
    assertEquals(Status.STATUS_MARKED_ROLLBACK, manager.getStatus());
    assertThrows(RollbackException.class, () -> manager.getTransaction().registerSynchronization(synchronization(() -> 0, status -> { })));
    assertThrows(SQLException.class, sources.get(Store.CONNECTOR_J)::getConnection);
    assertThrows(RollbackException.class, manager::commit);
    assertEquals(List.of("after " + Status.STATUS_ROLLEDBACK), heard);
    Shop.expectUntouched(id);
  }

  @Test
  void callsSynchronizationsInOrder() throws Exception {
    int id = Shop.account();
    List<String> heard = new ArrayList<>();
    Function<String, Synchronization> named = name -> synchronization(() -> heard.add(name), status -> heard.add(name + " " + status));
    manager.begin();
    manager.registerInterposedSynchronization(named.apply("interposed"));
    manager.getTransaction().registerSynchronization(synchronization(() -> {
      transfer(id); // as a persistence provider flushes
      manager.getTransaction().registerSynchronization(named.apply("late"));
      return heard.add("direct");
    }, status -> {
      throw new IllegalStateException("this changes nothing");
    }));
    manager.suspend().commit();
    assertEquals(List.of("direct", "late", "interposed", "interposed 3", "late 3"), heard);
    Shop.expect(id, 70, 130);
  }

  @Test
  void rollsBackIfASynchronizationFails() throws Exception {
    int id = Shop.account();
    List<Callable<?>> failures = List.of(() -> Integer.parseInt("x"), () -> Store.update(orders, Store.add(id, -500)), () -> {
      manager.setRollbackOnly();
      return 0;
    }, () -> assertThrows(IllegalStateException.class, manager::rollback));
    for (Callable<?> failure : failures) {
      manager.begin();
      transfer(id);
      manager.registerInterposedSynchronization(synchronization(failure, status -> { }));
      assertThrows(RollbackException.class, manager::commit);
      Shop.expectUntouched(id);
    }
  }

  @Test
  void suspendsAndResumesOnAnyThread() throws Exception {
    int outer = Shop.account();
    int inner = Shop.account();
    manager.begin();
    transfer(outer);
    manager.putResource("key", "outer");
    Object key = manager.getTransactionKey();
    Transaction suspended = manager.suspend();

    manager.begin();
    assertNull(manager.getResource("key"));
    assertNotEquals(key, manager.getTransactionKey());
    transfer(inner);
    manager.commit();
    Shop.expect(inner, 70, 130);

    Shop.meanwhile(() -> {
      manager.resume(suspended);
      assertEquals("outer", manager.getResource("key"));
      assertEquals(key, manager.getTransactionKey());
      transfer(outer);
      manager.commit();
      return null;
    }).get();
    Shop.expect(outer, 40, 160);
  }

  @Test
  void freesAnIdleTransactionsRowsAtItsTimeOut() throws Exception {
    int id = Shop.account();
    manager.setTransactionTimeout(2);
    manager.begin();
    transfer(id);
    try (Connection kept = billing.getConnection()) {
      Shop.expectUntouched(id); // it waits for the locks
      assertMentions("timed out", assertThrows(SQLException.class, () -> Store.update(kept, Store.add(id, 1))));
    }
    assertMentions("timed out", assertThrows(SQLException.class, orders::getConnection));
    assertEquals(Status.STATUS_MARKED_ROLLBACK, manager.getStatus());
    assertMentions("timed out", assertThrows(RollbackException.class, manager::commit));
    Shop.expectUntouched(id);
  }

  @ParameterizedTest
  @EnumSource
  void endsALockWaitAtTheTimeOut(Store store) throws Exception {
    int id = Shop.account();
    try (Connection holder = Shop.pool(store).getConnection()) {
      holder.setAutoCommit(false);
      Store.update(holder, Store.add(id, 0));
      Store other = store == Store.POSTGRES ? Store.MARIADB : Store.POSTGRES;
      manager.setTransactionTimeout(2);
      manager.begin();
      Store.update(sources.get(other), Store.add(id, 1));
      SQLException error = assertThrows(SQLException.class, () -> Store.update(sources.get(store), Store.add(id, -1)));
      assertFalse(String.valueOf(error.getSQLState()).startsWith("08"), "the statement is cancelled, and its connection is not lost");
      assertEquals(Shop.OPENING, Shop.balance(other, id));
      assertMentions("deadlock that neither database can see", assertThrows(RollbackException.class, manager::commit));
    }
    Shop.expectUntouched(id);
  }

  @Test
  void rollsBackFromAnotherThread() throws Exception {
    int id = Shop.account();
    manager.begin();
    transfer(id);
    Transaction transaction = manager.getTransaction();
    Shop.meanwhile(() -> {
      transaction.rollback();
      return null;
    }).get();
    assertThrows(SQLException.class, () -> transfer(id)); // it must not commit by itself
    assertThrows(RollbackException.class, manager::commit);
    Shop.expectUntouched(id);
  }

  @Test
  void letsAThreadGoWhileAnotherCommits() throws Exception {
    CyclicBarrier meet = new CyclicBarrier(2);
    manager.begin();
    Transaction transaction = manager.getTransaction();
    transaction.registerSynchronization(synchronization(() -> meet.await() + meet.await(), status -> { }));
    Future<?> other = Shop.meanwhile(() -> assertThrows(RollbackException.class, transaction::commit));
    meet.await();
    assertThrows(IllegalStateException.class, manager::rollback);
    assertNull(manager.getTransaction());
    meet.await();
    other.get();
  }

  @Test
  void refusesAnXaResource() throws Exception {
    int id = Shop.account();
    HikariDataSource pool = Shop.pool(Store.POSTGRES);
    PGXADataSource source = new PGXADataSource();
    source.setUrl(pool.getJdbcUrl());
    XAConnection connection = source.getXAConnection(pool.getUsername(), pool.getPassword());
    try {
      manager.begin();
      transfer(id);
      assertMentions("cannot recover", assertThrows(SystemException.class,
          () -> manager.getTransaction().enlistResource(connection.getXAResource())));
      assertThrows(RollbackException.class, manager::commit);
    } finally {
      connection.close();
    }
    Shop.expectUntouched(id);
  }
}
