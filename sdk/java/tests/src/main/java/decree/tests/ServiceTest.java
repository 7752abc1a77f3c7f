package decree.tests;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assertions.fail;

import decree.AbortedException;
import decree.Barrier;
import decree.DecreeClient;
import decree.Inbox;
import decree.Op;
import decree.Outbox;
import decree.RefusedException;
import decree.Result;
import decree.ServiceRequest;
import decree.Signatures;
import decree.TransactionOptions;
import decree.UnknownOutcomeException;
import decree.rig.Shop;
import decree.rig.Store;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import java.util.concurrent.CyclicBarrier;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.function.Executable;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** The barrier, the inbox and the outbox, where the conformance suite does not reach. */
class ServiceTest extends ShopCase {
  private static Barrier barrier(Store store) throws SQLException {
    Barrier barrier = store.barrier(Shop.pool(store));
    barrier.createTable();
    return barrier;
  }

  private static Barrier.Call call(String gid, String op) {
    return new Barrier.Call(gid, "01", op, "", Duration.ZERO);
  }

  /** Two handlers lock two rows in opposite orders. The victim ignores its deadlock, on the driver's own connection, and writes on. */
  @ParameterizedTest
  @EnumSource(names = {"MARIADB", "CONNECTOR_J"})
  void commitsNothingOfAHandlerThatIgnoresADeadlock(Store store) throws Exception {
    Barrier barrier = barrier(store);
    int[] ids = {Shop.account(), Shop.account(), Shop.account()};
    CyclicBarrier bothHoldOne = new CyclicBarrier(2);
    List<Future<String>> calls =
        IntStream.of(0, 1).mapToObj(side -> Shop.meanwhile(() -> barrier.run(call(store + "" + side, "action"), (given, call) -> {
      Class<? extends Connection> driver = store == Store.MARIADB ? org.mariadb.jdbc.Connection.class : com.mysql.cj.jdbc.JdbcConnection.class;
      Connection connection = given.unwrap(driver);
      Store.update(connection, Store.add(ids[side], 1));
      try {
        bothHoldOne.await();
        Store.update(connection, Store.add(ids[1 - side], 1));
      } catch (Exception e) {
        Store.update(connection, Store.add(ids[2], 1));
      }
      return "1";
    }))).toList();
    int failed = 0;
    for (Future<String> call : calls) {
      try {
        call.get();
      } catch (ExecutionException e) {
        assertInstanceOf(SQLException.class, e.getCause());
        failed++;
      }
    }
    assertEquals(1, failed);
    assertEquals(List.of(101L, 101L, 100L), List.of(Shop.balance(store, ids[0]), Shop.balance(store, ids[1]), Shop.balance(store, ids[2])));
  }

  @ParameterizedTest
  @EnumSource
  void failsACallWhoseHandlerIgnoresAnError(Store store) throws Exception {
    int id = Shop.account();
    assertThrows(SQLException.class, () -> barrier(store).run(call("ignores-" + store, "action"), (connection, call) -> {
      Store.update(connection, Store.add(id, 1));
      assertThrows(SQLException.class, () -> Store.update(connection, Store.add(id, -500)));
      return null;
    }));
    Shop.expectUntouched(id);
  }

  @ParameterizedTest
  @EnumSource
  void reservesConfirmsAndPrunes(Store store) throws Exception {
    Barrier barrier = barrier(store);
    String gid = "tcc-" + store;
    for (String result : List.of("\"世界\"", "never")) {
      assertEquals("\"世界\"", barrier.run(call(gid, "try"), (connection, call) -> result));
      barrier.prune(Duration.ZERO); // an open reservation stays
    }
    for (String result : List.of("2", "never")) {
      assertEquals("2", barrier.run(call(gid, "confirm"), (connection, call) -> result));
    }
    assertThrows(IllegalStateException.class, () -> barrier.run(call(gid, "cancel"), (connection, call) -> null));
    assertEquals(1, barrier.prune(Duration.ZERO));
    Barrier.Call late = new Barrier.Call(gid, "01", "cancel", "", Duration.ofHours(1));
    assertMentions("pruned", assertThrows(IllegalStateException.class, () -> barrier.run(late, (connection, call) -> null)));
  }

  @ParameterizedTest
  @EnumSource
  void emitsAWebhooksEventOnce(Store store) throws Exception {
    String id = UUID.randomUUID().toString();
    Map<String, String> headers = Map.of("Ce-Id", id, "Ce-Aggregatetype", "order", "Ce-Subject", "a+b%20%C3%BC'", "Ce-Type", "paid");
    Outbox outbox = store == Store.POSTGRES ? Outbox.postgres("public.outbox") : Outbox.mysql("outbox");
    Inbox inbox = barrier(store).inbox("test");
    for (int delivery = 0; delivery < 2; delivery++) {
      assertEquals(200, inbox.handle(new ServiceRequest("/", headers::get, "{}".getBytes(UTF_8)), outbox::emit).status());
    }
    assertEquals("1 a+b ü'", Shop.value(Shop.pool(store), "SELECT concat(count(*), ' ', max(aggregateid)) FROM outbox WHERE id = '" + id + "'"));
    assertEquals(400, inbox.handle(new ServiceRequest("/", name -> null, new byte[0]), outbox::emit).status());
  }

  /** With a replacement character for each bad byte, two ids would be one, and the second event would be lost. */
  @Test
  void refusesAnEventThatIsNotText() throws Exception {
    Inbox inbox = barrier(Store.POSTGRES).inbox("text");
    Inbox.Handler never = (connection, event) -> fail("it was given " + event);
    assertEquals(400, inbox.handle(new ServiceRequest("/", name -> "%FF", new byte[0]), never).status());
    assertEquals(400, inbox.handle(new ServiceRequest("/", name -> "a", new byte[] {-1}), never).status());
    ServiceRequest call = new ServiceRequest("/?gid=text&branch_id=01&op=action", name -> null, new byte[] {-1});
    assertEquals(400, barrier(Store.POSTGRES).handle(call, (connection, given) -> fail("it was given " + given)).status());
  }

  @Test
  void refusesALabelThatWouldBeReadAsAnother() {
    assertMentions("label", assertThrows(RefusedException.class, () -> Shop.CLIENT.workflows().start("order", "split", "1", Map.of("a=b", "c"))));
  }

  @Test
  void waitsWithoutALimit() {
    Shop.CLIENT.sagas().start("patient", "{\"steps\": [{\"name\": \"approval\", \"signal\": \"approved\"}]}");
    Shop.CLIENT.sagas().signal("patient", "approved", "true");
    assertEquals("completed", Shop.CLIENT.sagas().await("patient", ChronoUnit.FOREVER.getDuration()).state());
  }

  /** A node's page stands for a service that answers 200 and has not joined. */
  @Test
  void closesTheBodyOfAnAnswerThatItRefuses() {
    AtomicBoolean closed = new AtomicBoolean();
    HttpRequest request = HttpRequest.newBuilder(URI.create("http://" + Shop.ENDPOINT + "/v1/clock")).version(HttpClient.Version.HTTP_1_1).build();
    assertMentions("has not joined", assertThrows(AbortedException.class, () -> manager.transaction(TransactionOptions.DEFAULT,
        transaction -> assertThrows(IOException.class, () -> manager.carrier().send(HttpClient.newHttpClient(), request,
            answer -> HttpResponse.BodySubscribers.replacing(Stream.empty().onClose(() -> closed.set(true))))))));
    assertTrue(closed.get());
  }

  @Test
  void startsAndSignalsAWorkflowWithATransaction() throws Exception {
    manager.begin();
    manager.getTransaction().apply(Op.startWorkflow("order", "with-transaction", "1"));
    manager.rollback();
    assertEquals(RefusedException.Kind.NOT_FOUND, assertThrows(RefusedException.class, () -> Shop.CLIENT.workflows().get("with-transaction")).kind());
    manager.atomic(transaction -> transaction.apply(Op.startWorkflow("order", "with-transaction", "2")));
    Shop.CLIENT.execute("signal-once", Op.signal("with-transaction", "approved", "true"));
    assertEquals("order", Shop.CLIENT.workflows().get("with-transaction").type());
    assertEquals("running", Shop.CLIENT.workflows().start("order", "labelled", "3", Map.of("customer", "ann & zoë")).state());
  }

  @Test
  void signalsAndCancelsSagas() {
    String definition = "{\"steps\": [{\"name\": \"approval\", \"signal\": \"approved\"}]}";
    Shop.CLIENT.sagas().start("signalled", definition);
    assertThrows(UnknownOutcomeException.class, () -> Shop.CLIENT.sagas().await("signalled", Duration.ofMillis(100)));
    Shop.CLIENT.sagas().signal("signalled", "approved", "[9007199254740993,1.10]");
    assertEquals(Map.of("approval", "[9007199254740993,1.10]"), Shop.CLIENT.sagas().await("signalled", Duration.ofMinutes(1)).results());
    Shop.CLIENT.sagas().start("cancelled", definition);
    Shop.CLIENT.sagas().cancel("cancelled");
    assertThrows(AbortedException.class, () -> Shop.CLIENT.sagas().await("cancelled", Duration.ofMinutes(1)));
  }

  @Test
  void readsAValueBeyondJacksonsLimits() {
    String value = "[".repeat(5000) + "{\"" + "k".repeat(50_001) + "\":" + "7".repeat(2000) + "}" + "]".repeat(5000);
    Shop.CLIENT.sagas().start("deep", "{\"steps\": [{\"name\": \"approval\", \"signal\": \"approved\"}]}");
    Shop.CLIENT.sagas().signal("deep", "approved", value);
    assertEquals(Map.of("approval", value), Shop.CLIENT.sagas().await("deep", Duration.ofMinutes(1)).results());
  }

  @Test
  void asksWhetherAGrpcPortIsTheHttpPort() {
    DecreeClient mistaken = new DecreeClient(List.of(System.getenv("GRPC_ENDPOINT"))).withTimeout(Duration.ofSeconds(1));
    assertMentions("is that its --http port?", assertThrows(RefusedException.class, () -> mistaken.execute(Op.get("a"))));
  }

  @Test
  void settlesAName() {
    assertEquals(Result.Outcome.UNKNOWN, Shop.CLIENT.outcome("given-up").outcome());
    assertEquals(Result.Outcome.ABORTED, Shop.CLIENT.giveUp("given-up", "too\nlate " + "ü".repeat(2000)).outcome());
    assertThrows(AbortedException.class, () -> manager.atomic(TransactionOptions.named("given-up"), transaction -> { }));
  }

  @Test
  void refusesBadInput() {
    List<Executable> calls = List.of(() -> new DecreeClient(List.of()), () -> new DecreeClient(List.of("http://a:1")),
        () -> new DecreeClient(List.of("node.invalid:7401"), null, "token"), () -> Shop.CLIENT.withTimeout(Duration.ofHours(1)),
        () -> Shop.CLIENT.execute("", Op.get("a")), () -> Shop.CLIENT.outcome("half \ud800"), () -> Shop.CLIENT.execute(Op.put("half \ud800", "")),
        () -> Op.get("a").min(0), () -> Outbox.mysql("a`b"), () -> new Signatures(" "), () -> manager.join("", transaction -> { }));
    calls.forEach(call -> assertEquals(RefusedException.Kind.INVALID, assertThrows(RefusedException.class, call).kind()));
  }
}
