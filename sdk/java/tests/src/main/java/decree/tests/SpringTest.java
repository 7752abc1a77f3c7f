package decree.tests;

import static org.junit.jupiter.api.Assertions.assertDoesNotThrow;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import ch.qos.logback.classic.Logger;
import ch.qos.logback.classic.spi.ILoggingEvent;
import ch.qos.logback.core.read.ListAppender;
import com.zaxxer.hikari.HikariDataSource;
import decree.AbortedException;
import decree.Carrier;
import decree.DecreeTransaction;
import decree.DecreeTransactionManager;
import decree.Result;
import decree.TransactionOptions;
import decree.rig.Shop;
import decree.rig.Store;
import decree.rig.Tap;
import decree.spring.DecreeInterceptor;
import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import jakarta.persistence.LockModeType;
import jakarta.persistence.PersistenceException;
import java.io.IOException;
import java.sql.Connection;
import java.util.ArrayList;
import java.util.List;
import javax.sql.DataSource;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;
import org.slf4j.LoggerFactory;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.datasource.LazyConnectionDataSourceProxy;
import org.springframework.orm.jpa.SharedEntityManagerCreator;
import org.springframework.transaction.InvalidIsolationLevelException;
import org.springframework.transaction.TransactionSystemException;
import org.springframework.transaction.UnexpectedRollbackException;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.web.client.RestClient;
import org.springframework.web.client.RestClientResponseException;

/** The starter, in one application that all cases share. */
@Timeout(180)
class SpringTest {
  private static final Runnable NOTHING = () -> { };
  private static final Runnable FAIL = () -> {
    throw new ArithmeticException("it was told to fail");
  };

  private static Tap tap;
  private static ConfigurableApplicationContext context;
  private static SpringShop.Bank bank;

  @BeforeAll
  static void start() throws IOException {
    tap = new Tap();
    context = SpringApplication.run(SpringShop.class, "--decree.http-endpoints=" + tap.endpoint(), "--decree.resources.ledger=billing",
        "--server.address=127.0.0.1", "--server.port=0", "--spring.main.banner-mode=off", "--spring.jpa.open-in-view=true",
        "--spring.data.jpa.repositories.enabled=false");
    bank = context.getBean(SpringShop.Bank.class);
    context.getBean(DecreeInterceptor.class); // as injecting it would
  }

  @AfterAll
  static void stop() {
    context.close();
    tap.close();
  }

  @AfterEach
  void leavesNothingBehind() throws Exception {
    tap.set("", null);
    Shop.expectSettled();
    for (DataSource source : context.getBeansOfType(DataSource.class).values()) {
      assertEquals(0, source.unwrap(HikariDataSource.class).getHikariPoolMXBean() == null ? 0
          : source.unwrap(HikariDataSource.class).getHikariPoolMXBean().getActiveConnections());
    }
  }

  private static RestClient.Builder service() {
    return RestClient.builder().baseUrl("http://127.0.0.1:" + context.getEnvironment().getProperty("local.server.port"));
  }

  private static String call(RestClient.Builder service, boolean hibernate, int id, long amount, int status) {
    return service.build().post().uri("/transfer?hibernate={h}&id={i}&amount={a}&status={s}", hibernate, id, amount, status).retrieve()
        .body(String.class);
  }

  private static RestClient.Builder carrying() {
    return service().requestInterceptor(context.getBean(DecreeInterceptor.class));
  }

  /** Has Spring's callbacks for the end of the thread's transaction leave their names in a list. */
  private static boolean listen(List<String> heard) {
    TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
      @Override
      public void afterCommit() {
        heard.add("afterCommit");
      }

      @Override
      public void afterCompletion(int status) {
        heard.add(List.of("committed", "rolled back", "unknown").get(status));
      }
    });
    return true;
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void spansTwoDatabases(boolean hibernate) throws Exception {
    int id = Shop.account();
    assertThrows(ArithmeticException.class, () -> bank.transfer(hibernate, id, 30, FAIL));
    assertThrows(RuntimeException.class, () -> bank.transfer(hibernate, id, 500, NOTHING)); // Hibernate finds out at its flush
    assertThrows(RuntimeException.class, () -> bank.transfer(hibernate, id, -500, NOTHING));
    Shop.expectUntouched(id);
    bank.transfer(hibernate, id, 30, NOTHING);
    Shop.expect(id, 70, 130);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void keepsANewTransactionApart(boolean hibernate) throws Exception {
    int outer = Shop.account();
    int inner = Shop.account();
    assertThrows(ArithmeticException.class, () -> bank.transfer(hibernate, outer, 30, () -> {
      bank.anew(() -> bank.transfer(hibernate, inner, 30, NOTHING));
      bank.outside(inner);
      FAIL.run();
    }));
    Shop.expectUntouched(outer);
    Shop.expect(inner, 71, 130);

    bank.transfer(hibernate, outer, 30, () -> assertThrows(ArithmeticException.class,
        () -> bank.anew(() -> bank.transfer(hibernate, inner, 30, FAIL))));
    Shop.expect(outer, 70, 130);
    Shop.expect(inner, 71, 130);
  }

  /** Hibernate would answer null, as for a row that is missing. */
  @Test
  void throwsFromALookUpThatFails() throws Exception {
    int id = Shop.account();
    DecreeTransactionManager manager = context.getBean(DecreeTransactionManager.class);
    EntityManager entities = SharedEntityManagerCreator.createSharedEntityManager(context.getBean(EntityManagerFactory.class));
    assertThrows(UnexpectedRollbackException.class, () -> bank.anew(() -> {
      manager.setRollbackOnly(); // so it gets no connection
      assertThrows(PersistenceException.class, () -> entities.find(SpringShop.Account.class, id));
    }));

    try (Connection holder = Shop.pool(Store.POSTGRES).getConnection()) {
      holder.setAutoCommit(false);
      Store.update(holder, Store.add(id, 1));
      assertThrows(UnexpectedRollbackException.class, () -> bank.briefly(
          () -> assertThrows(PersistenceException.class, () -> entities.find(SpringShop.Account.class, id, LockModeType.PESSIMISTIC_WRITE))));
      holder.rollback();
    }
  }

  @Test
  void setsTheIsolation() {
    assertEquals("serializable", bank.isolation());
  }

  @Test
  void setsTheIsolationInAUnit() {
    DecreeTransactionManager manager = context.getBean(DecreeTransactionManager.class);
    manager.atomic(transaction -> assertEquals(List.of("serializable", "serializable"), List.of(bank.isolation(), bank.isolation())));
    bank.anew(() -> assertEquals("serializable", carrying().build().post().uri("/isolation").retrieve().body(String.class)));
  }

  @Test
  void refusesASecondIsolationInAUnit() throws Exception {
    int id = Shop.account();
    DecreeTransactionManager manager = context.getBean(DecreeTransactionManager.class);
    manager.atomic(transaction -> {
      bank.balance(id);
      assertThrows(InvalidIsolationLevelException.class, bank::isolation);
      bank.readCommitted(NOTHING); // PostgreSQL's default
    });
    manager.atomic(transaction -> bank.readCommitted(() -> assertThrows(InvalidIsolationLevelException.class, bank::isolation)));
    bank.readCommitted(() -> assertEquals("read committed", bank.isolation())); // Spring's rule for its own transactions
  }

  @Test
  void flushesAJoinedRequestThatReadsFirst() throws Exception {
    int id = Shop.account();
    bank.anew(() -> carrying().build().post().uri("/halve?id={i}", id).retrieve().toBodilessEntity());
    Shop.expect(id, 50, 150);
  }

  @Test
  void logsNothingForAJoinedRequestWithAnOpenView() throws Exception {
    int id = Shop.account();
    Logger spring = (Logger) LoggerFactory.getLogger("org.springframework");
    ListAppender<ILoggingEvent> log = new ListAppender<>();
    log.start();
    spring.addAppender(log);
    try {
      bank.anew(() -> call(carrying(), true, id, 30, 200));
    } finally {
      spring.detachAppender(log);
    }
    assertEquals(List.of(), log.list);
    Shop.expect(id, 70, 130);
  }

  @Test
  void runsAfterCommitOnlyOnceAUnitHasCommitted() throws Exception {
    int id = Shop.account();
    DecreeTransactionManager manager = context.getBean(DecreeTransactionManager.class);
    List<String> heard = new ArrayList<>();
    assertThrows(AbortedException.class, () -> manager.atomic(transaction -> bank.transfer(true, id, 500, () -> listen(heard))));
    assertEquals(List.of("rolled back"), heard);

    heard.clear();
    manager.atomic(transaction -> bank.transfer(true, id, 30, () -> listen(heard)));
    assertEquals(List.of("afterCommit", "committed"), heard);

    heard.clear();
    bank.anew(() -> {
      try (Carrier.Call call = manager.carrier().begin().orElseThrow()) {
        String receipt = assertDoesNotThrow(() -> Shop.meanwhile(() -> manager.join(call.transaction(), transaction -> listen(heard))).get());
        assertDoesNotThrow(() -> call.answered(200, List.of(receipt)));
      }
    });
    assertEquals(List.of("unknown"), heard);
  }

  /** Hibernate flushes in beforeCompletion, where an entity's listener may publish an event for after the commit. */
  @Test
  void takesCallbacksDuringAUnitsFlush() throws Exception {
    List<String> heard = new ArrayList<>();
    context.getBean(DecreeTransactionManager.class)
        .atomic(transaction -> transaction.registerSynchronization(ShopCase.synchronization(() -> listen(heard), status -> { })));
    assertEquals(List.of("afterCommit", "committed"), heard);
  }

  /** The handler answers 200, and overdraws at the flush. */
  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void saysThatAJoinHasAbortedOnlyIfTheClusterConfirmsIt(boolean confirms) throws Exception {
    int id = Shop.account();
    assertThrows(UnexpectedRollbackException.class, () -> bank.anew(() -> {
      tap.set("/v1/abort", confirms ? null : Tap.Harm.REFUSE);
      RestClientResponseException answer = assertThrows(RestClientResponseException.class, () -> call(carrying(), true, id, 500, 200));
      tap.set("", null);
      assertEquals(confirms ? 409 : 503, answer.getStatusCode().value());
      assertEquals(confirms ? "the transaction has aborted: refused" : "the request has failed, and the transaction's outcome is unknown: refused",
          answer.getResponseBodyAsString());
      assertNull(answer.getResponseHeaders().get(Carrier.RECEIPT_HEADER));
    }));
    Shop.expectUntouched(id);
  }

  @Test
  void sharesAPersistenceContextWithinAUnit() throws Exception {
    int id = Shop.account();
    context.getBean(DecreeTransactionManager.class).atomic(transaction -> {
      bank.transfer(true, id, 30, NOTHING);
      bank.transfer(true, id, 30, NOTHING);
    });
    Shop.expect(id, 40, 160);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void keepsAUnitApartFromASuspendedTransaction(boolean hibernate) throws Exception {
    int outer = Shop.account();
    int inner = Shop.account();
    DecreeTransactionManager manager = context.getBean(DecreeTransactionManager.class);
    assertThrows(ArithmeticException.class, () -> bank.transfer(hibernate, outer, 30, () -> {
      DecreeTransaction suspended = manager.suspend();
      try {
        manager.atomic(TransactionOptions.named("apart-" + inner), transaction -> bank.transfer(hibernate, inner, 30, NOTHING));
      } finally {
        assertDoesNotThrow(() -> manager.resume(suspended));
      }
      bank.transfer(hibernate, outer, 30, FAIL);
    }));
    Shop.expectUntouched(outer);
    Shop.expect(inner, 70, 130);
  }

  @Test
  void enlistsOnceBehindADelegatingDataSource() throws Exception {
    int id = Shop.account();
    DecreeTransactionManager manager = context.getBean(DecreeTransactionManager.class);
    JdbcTemplate lazy = new JdbcTemplate(manager.dataSource("lazy", new LazyConnectionDataSourceProxy(context.getBean(DataSource.class))));
    bank.transfer(false, id, 30, () -> lazy.update(Store.add(id, -1)));
    Shop.expect(id, 69, 130);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void takesAnIdempotencyKey(boolean hibernate) throws Exception {
    int id = Shop.account();
    for (int send = 0; send < 2; send++) {
      Result result = context.getBean(DecreeTransactionManager.class)
          .atomic(TransactionOptions.named("spring-" + id), transaction -> bank.transfer(hibernate, id, 30, NOTHING));
      assertEquals(send == 1, result.replayed());
    }
    Shop.expect(id, 70, 130);
  }

  @Test
  void reportsAnUnknownOutcomeAsSuch() throws Exception {
    int id = Shop.account();
    List<Integer> heard = new ArrayList<>();
    assertThrows(TransactionSystemException.class, () -> bank.transfer(true, id, 30, () -> {
      tap.set("/v1/commit", Tap.Harm.LOSE_THEN_REFUSE);
      TransactionSynchronizationManager.registerSynchronization(new TransactionSynchronization() {
        @Override
        public void afterCompletion(int status) {
          heard.add(status);
        }
      });
    }));
    assertEquals(List.of(TransactionSynchronization.STATUS_UNKNOWN), heard);
    Shop.expect(id, 70, 130);
  }

  @ParameterizedTest
  @ValueSource(booleans = {false, true})
  void crossesIntoAnotherService(boolean hibernate) throws Exception {
    int own = Shop.account();
    int theirs = Shop.account();
    assertThrows(ArithmeticException.class, () -> bank.transfer(hibernate, own, 30, () -> {
      call(carrying(), hibernate, theirs, 30, 200);
      FAIL.run();
    }));
    // The service overdraws, or does its work and then answers 404. The caller ignores both.
    for (Runnable failing : List.<Runnable>of(() -> call(carrying(), hibernate, theirs, 500, 200),
        () -> call(carrying(), hibernate, theirs, 30, 404))) {
      assertThrows(UnexpectedRollbackException.class,
          () -> bank.transfer(hibernate, own, 30, () -> assertThrows(RestClientResponseException.class, failing::run)));
    }
    Shop.expectUntouched(own);
    Shop.expectUntouched(theirs);

    bank.transfer(hibernate, own, 30, () -> assertEquals("done", call(carrying(), hibernate, theirs, 30, 201)));
    Shop.expect(own, 70, 130);
    Shop.expect(theirs, 70, 130);

    call(carrying(), hibernate, theirs, 30, 200); // with no transaction to carry, the service has one of its own
    Shop.expect(theirs, 40, 160);
  }

  @ParameterizedTest
  @ValueSource(strings = {"", "nonsense"})
  void refusesAMalformedHeader(String header) throws Exception {
    int id = Shop.account();
    RestClient.Builder service = service().defaultHeader(Carrier.TRANSACTION_HEADER, header);
    assertEquals(400, assertThrows(RestClientResponseException.class, () -> call(service, false, id, 30, 200)).getStatusCode().value());
    Shop.expectUntouched(id);
  }
}
