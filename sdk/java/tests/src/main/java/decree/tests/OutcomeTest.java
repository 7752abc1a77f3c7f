package decree.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import decree.AbortedException;
import decree.Carrier;
import decree.DecreeException;
import decree.DecreeTransactionManager;
import decree.RefusedException;
import decree.Result;
import decree.TransactionOptions;
import decree.UnknownOutcomeException;
import decree.Unit;
import decree.rig.Shop;
import decree.rig.Steps;
import decree.rig.Store;
import decree.rig.Tap;
import jakarta.transaction.RollbackException;
import jakarta.transaction.Status;
import jakarta.transaction.SystemException;
import jakarta.transaction.Transaction;
import java.io.IOException;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.EnumSource;

/** Whatever fails, both databases agree, and they agree with what the application was told. */
class OutcomeTest extends ShopCase {
  /** What a transfer's owner was told, as a status. */
  private record Told(int id, int status, String story) {
    void check() throws SQLException {
      long orders = Shop.balance(Store.POSTGRES, id);
      assertEquals(2 * Shop.OPENING, orders + Shop.balance(Store.MARIADB, id), story);
      if (status != Status.STATUS_UNKNOWN) {
        assertEquals(status == Status.STATUS_COMMITTED, orders != Shop.OPENING, story);
      }
    }
  }

  /** Also checks that the synchronizations hear the same as the caller. */
  private static int commit(DecreeTransactionManager manager, Callable<?> work) throws Exception {
    manager.begin();
    List<Integer> heard = new ArrayList<>();
    manager.registerInterposedSynchronization(synchronization(() -> 0, heard::add));
    Transaction transaction = manager.getTransaction();
    try {
      work.call();
    } catch (SQLException | DecreeException e) {
      assertNotNull(manager.getTransaction()); // the application ignores it
    }
    int status = Status.STATUS_COMMITTED;
    try {
      manager.commit();
    } catch (RollbackException e) {
      status = Status.STATUS_ROLLEDBACK;
    } catch (SystemException e) {
      assertInstanceOf(UnknownOutcomeException.class, e.getCause());
      assertThrows(IllegalStateException.class, transaction::rollback);
      status = Status.STATUS_UNKNOWN;
    }
    assertEquals(List.of(status), heard);
    assertEquals(status, transaction.getStatus());
    assertNull(manager.getTransaction());
    return status;
  }

  private static Told transfer(DecreeTransactionManager manager, Map<Store, DataSource> sources, Store store, Supplier<String> story)
      throws Exception {
    int id = Shop.account();
    int status = commit(manager, () -> {
      transfer(sources, store, id);
      return null;
    });
    return new Told(id, status, story.get());
  }

  /** The connection lives on after the error, which is harder than losing it: whatever the SDK sends next takes effect. */
  @ParameterizedTest
  @CsvSource({"MARIADB, false, error", "CONNECTOR_J, false, error", "MARIADB, true, error", "MARIADB, false, mark", "MARIADB, true, mark",
      "MARIADB, false, interrupt"})
  void survivesAFaultAtEachStep(Store store, boolean open, String fault) throws Exception {
    if (open) {
      manager.carrier();
    }
    AtomicInteger countdown = new AtomicInteger();
    AtomicReference<String> struck = new AtomicReference<>();
    AtomicReference<Transaction> transaction = new AtomicReference<>();
    Map<Store, DataSource> faulty = sourcesOf(manager, pool -> Steps.of(pool, (step, done) -> {
      transaction.compareAndSet(null, manager.getTransaction());
      if (countdown.decrementAndGet() == 0) {
        struck.set(fault + (done ? " after " : " before ") + step);
        strike(fault, transaction.get());
      }
    }));
    List<Told> all = new ArrayList<>();
    for (int step = 1; step == 1 || struck.get() != null; step++) {
      countdown.set(step);
      struck.set(null);
      transaction.set(null);
      all.add(transfer(manager, faulty, store, () -> Thread.interrupted() + " " + struck.get()));
    }
    for (Told told : all) {
      told.check();
    }
    assertTrue(all.stream().anyMatch(told -> told.story.contains("XA PREPARE") && told.status == Status.STATUS_ROLLEDBACK));
    assertEquals(Status.STATUS_COMMITTED, all.get(all.size() - 1).status);
  }

  private static void strike(String fault, Transaction transaction) throws SQLException, SystemException {
    if (fault.equals("error")) {
      throw new SQLException("it was told to fail", "58030");
    }
    if (fault.equals("interrupt")) {
      Thread.currentThread().interrupt();
    } else if (transaction.getStatus() == Status.STATUS_ACTIVE || transaction.getStatus() == Status.STATUS_PREPARING) {
      transaction.setRollbackOnly();
    } else {
      assertThrows(IllegalStateException.class, transaction::setRollbackOnly);
    }
  }

  @ParameterizedTest
  @CsvSource({"txn, LOSE_ANSWER, 5, 70", "txn, PROXY_ERROR, 5, 70", "txn, LOSE_THEN_REFUSE, 5, 70", "txn, LOSE_REQUEST, 5, 100",
      "txn, REFUSE, 4, 100", "commit, LOSE_ANSWER, 5, 70", "commit, LOSE_THEN_REFUSE, 5, 70", "commit, REFUSE, 4, 100",
      "prepare, LOSE_ANSWER, 4, 100", "prepare, REFUSE, 4, 100", "enlist, REFUSE, 4, 100", "begin, REFUSE, 4, 100", "finish, REFUSE, 3, 70"})
  void callsNoUnknownOutcomeARollback(String route, Tap.Harm harm, int status, long orders) throws Exception {
    try (Tap tap = new Tap()) {
      DecreeTransactionManager tapped = new DecreeTransactionManager(tap.client().withTimeout(Duration.ofSeconds(1)));
      if (!route.equals("txn")) {
        tapped.carrier();
      }
      tap.set("/v1/" + route, harm);
      Told told = transfer(tapped, sourcesOf(tapped, pool -> pool), Store.MARIADB, () -> "");
      told.check();
      assertEquals(status, told.status);
      assertEquals(orders, Shop.balance(Store.POSTGRES, told.id));
    }
  }

  @ParameterizedTest
  @EnumSource
  void callsALostOnePhaseCommitUnknown(Store store) throws Exception {
    int id = Shop.account();
    Map<Store, DataSource> faulty = sourcesOf(manager, pool -> Steps.of(pool, (step, done) -> {
      if (done && step.toUpperCase(Locale.ROOT).matches("(XA )?COMMIT.*")) {
        throw new SQLException("the answer is lost", "08006");
      }
    }));
    assertEquals(Status.STATUS_UNKNOWN, commit(manager, () -> Store.update(faulty.get(store), Store.add(id, 1))));
    assertEquals(101, Shop.balance(store, id));
  }

  @Test
  void rollsBackForADeferredConstraint() throws Exception {
    Store.update(orders, "CREATE TABLE deferred (id INT UNIQUE DEFERRABLE INITIALLY DEFERRED)");
    int id = Shop.account();
    Callable<?> violate = () -> Store.update(orders, "INSERT INTO deferred VALUES (1), (1)");
    assertEquals(Status.STATUS_ROLLEDBACK, commit(manager, violate));
    assertEquals(Status.STATUS_ROLLEDBACK, commit(manager, () -> {
      Store.update(billing, Store.add(id, 30));
      return violate.call();
    }));
    Shop.expectUntouched(id);
  }

  @Test
  void commitsOneOfTwoThatOverlapUnderAName() throws Exception {
    int loser = Shop.account();
    int winner = Shop.account();
    TransactionOptions options = TransactionOptions.named("overlap").withBody(new byte[] {1});
    List<Integer> heard = new ArrayList<>();
    Result result = manager.atomic(options, transaction -> {
      transfer(loser);
      transaction.respond("loser");
      transaction.registerSynchronization(synchronization(() -> 0, heard::add));
      Shop.meanwhile(() -> manager.atomic(options, other -> {
        transfer(winner);
        other.respond("winner");
      })).get();
    });
    assertTrue(result.replayed());
    assertEquals("winner", result.response());
    assertEquals(List.of(Status.STATUS_ROLLEDBACK), heard);
    Shop.expectUntouched(loser);
    Shop.expect(winner, 70, 130);
    RefusedException reused = assertThrows(RefusedException.class, () -> manager.atomic(options.withBody(new byte[] {2}), transaction -> { }));
    assertEquals(RefusedException.Kind.NAME_REUSED, reused.kind());
  }

  @Test
  void givesTheEarlierCommitToWorkThatTripsOverIt() throws Exception {
    TransactionOptions options = TransactionOptions.named("tripped");
    assertTrue(manager.atomic(options, transaction -> {
      Shop.meanwhile(() -> manager.atomic(options, other -> { })).get();
      throw new IOException("it is paid already");
    }).replayed());
  }

  @Test
  void callsAnErrorPastThePointOfNoReturnUnknown() throws Exception {
    int id = Shop.account();
    DataSource faulty = manager.dataSource("orders", Steps.of(Shop.pool(Store.POSTGRES), (step, done) -> {
      if (done && step.equals("COMMIT")) {
        throw new OutOfMemoryError("it was told to fail");
      }
    }));
    assertEquals(Status.STATUS_UNKNOWN, commit(manager, () -> Store.update(faulty, Store.add(id, 1))));
    assertThrows(UnknownOutcomeException.class, () -> manager.atomic(transaction -> Store.update(faulty, Store.add(id, 1))));
    Shop.expect(id, 102, 100);
  }

  @Test
  void commitsNothingWithoutAnAnswerFromEachService() throws Exception {
    List<Unit<Exception>> calls = List.of(transaction -> manager.carrier().begin(), transaction -> manager.carrier().begin().orElseThrow().close(),
        transaction -> manager.carrier().begin().orElseThrow().answered(503, List.of("receipt")),
        transaction -> assertThrows(IOException.class, () -> manager.carrier().begin().orElseThrow().answered(200, List.of(" , "))));
    manager.carrier();
    int id = Shop.account();
    for (Unit<Exception> call : calls) {
      assertEquals(Status.STATUS_ROLLEDBACK, commit(manager, () -> {
        transfer(id);
        call.run(manager.getTransaction());
        return null;
      }));
    }
    Shop.expectUntouched(id);
  }

  @Test
  void asksForTheNamesOutcomeAfterASecondCallToAService() {
    Unit<RuntimeException> callTwice = transaction -> {
      manager.carrier().begin().orElseThrow().close();
      manager.carrier().begin();
    };
    assertThrows(AbortedException.class, () -> manager.transaction(TransactionOptions.DEFAULT, callTwice));
    TransactionOptions options = TransactionOptions.named("called-twice");
    assertThrows(UnknownOutcomeException.class, () -> manager.transaction(options, callTwice));
    assertEquals(Result.Outcome.COMMITTED, manager.transaction(options, transaction -> { }).outcome());

    TransactionOptions givenUp = TransactionOptions.named("called-twice-and-given-up");
    assertMentions("too late", assertThrows(AbortedException.class, () -> manager.transaction(givenUp, transaction -> {
      Shop.CLIENT.giveUp("called-twice-and-given-up", "too late");
      callTwice.run(transaction);
    })));
  }

  @Test
  void tellsAFailedJoinWhatItsAbortHeard() throws Exception {
    int id = Shop.account();
    try (Tap tap = new Tap()) {
      DecreeTransactionManager service = new DecreeTransactionManager(tap.client());
      DataSource source = service.dataSource("orders", Shop.pool(Store.POSTGRES));
      Unit<SQLException> overdraw = transaction -> Store.update(source, Store.add(id, -500));
      AtomicReference<String> header = new AtomicReference<>();
      Unit<Exception> open = transaction -> {
        try (Carrier.Call call = manager.carrier().begin().orElseThrow()) {
          header.set(call.transaction());
          call.answered(200, List.of(service.join(header.get(), joined -> { })));
        }
      };

      tap.set("/v1/abort", Tap.Harm.REFUSE);
      manager.transaction(TransactionOptions.DEFAULT, transaction -> {
        open.run(transaction);
        assertThrows(UnknownOutcomeException.class, () -> service.join(header.get(), overdraw));
      });
      tap.set("", null);
      assertEquals(RefusedException.Kind.ALREADY_COMMITTED, assertThrows(RefusedException.class, () -> service.join(header.get(), overdraw)).kind());

      assertThrows(AbortedException.class, () -> manager.transaction(TransactionOptions.DEFAULT, transaction -> {
        open.run(transaction);
        assertThrows(AbortedException.class, () -> service.join(header.get(), overdraw));
      }));
    }
  }
}
