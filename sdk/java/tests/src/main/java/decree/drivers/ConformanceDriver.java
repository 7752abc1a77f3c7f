package decree.drivers;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import decree.AbortedException;
import decree.DecreeClient;
import decree.DecreeTransaction;
import decree.DecreeTransactionManager;
import decree.Event;
import decree.Op;
import decree.Outbox;
import decree.OutcomeException;
import decree.Read;
import decree.RefusedException;
import decree.Result;
import decree.TransactionOptions;
import decree.rig.Store;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Base64;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import javax.sql.DataSource;

/** Runs the commands of test/e2e/conformance/README.md through the SDK's public interface. */
public final class ConformanceDriver {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final RuntimeException OWN = new RuntimeException("it was told to fail");
  private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);

  private final DecreeClient shared = new DecreeClient(List.of(System.getenv("DECREE_ENDPOINTS").split(",")));
  private final DecreeTransactionManager manager = new DecreeTransactionManager(shared.withTimeout(Duration.ofMinutes(1)));
  private final Map<Store, DataSource> sources = new HashMap<>();

  private ConformanceDriver() {
    for (Store store : Store.values()) {
      sources.put(store, manager.dataSource(store.resource, store.pool()));
    }
  }

  public static void main(String[] args) throws IOException {
    ConformanceDriver driver = new ConformanceDriver();
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      ObjectNode reply = JSON.createObjectNode();
      try {
        driver.run(JSON.readTree(line), reply);
      } catch (Exception e) {
        if (e instanceof OutcomeException outcome) {
          show(outcome.result(), reply);
        }
        kindsOf(e).forEach(reply.putObject("error").put("message", e.toString()).putArray("kinds")::add);
      }
      OUT.println(reply);
    }
    System.exit(0);
  }

  private static List<String> kindsOf(Exception error) {
    if (error instanceof RefusedException refused) {
      return List.of(refused.kind().name().toLowerCase(Locale.ROOT));
    }
    if (!(error instanceof OutcomeException outcome)) {
      return error == OWN ? List.of("own") : List.of();
    }
    List<String> kinds = new ArrayList<>(List.of(error instanceof AbortedException ? "aborted" : "unknown"));
    if (error instanceof AbortedException aborted && (aborted.checkFailed() || aborted.conflict())) {
      kinds.add(aborted.conflict() ? "conflict" : "check_failed");
    }
    if (outcome.result().cause().equals("wrong_resource")) {
      kinds.add("wrong_resource");
    }
    return kinds;
  }

  private static void show(Result result, ObjectNode reply) {
    reply.put("outcome", result.outcome().name().toLowerCase(Locale.ROOT)).put("cause", result.cause()).put("replayed", result.replayed())
        .put("at", result.at()).put("response", result.response());
    show(result.reads().stream(), reply);
  }

  private static void show(Stream<Read> reads, ObjectNode reply) {
    ArrayNode list = reply.putArray("reads");
    reads.forEach(read -> list.addObject().put("key", read.key()).put("found", read.found()).put("value", read.bytes()));
  }

  private static Op opOf(JsonNode op) {
    String key = op.path("key").asText();
    byte[] value = Base64.getDecoder().decode(op.path("value").asText());
    Op add = Op.add(key, op.path("delta").asLong());
    return switch (op.path("op").asText()) {
      case "get" -> Op.get(key);
      case "scan" -> Op.scan(key);
      case "delete" -> Op.delete(key);
      case "put" -> Op.put(key, value);
      case "add" -> op.has("min") ? add.min(op.get("min").asLong()) : add;
      case "at_least" -> Op.checkAtLeast(key, op.path("number").asLong());
      case "emit" -> Op.emit(new Event("test", key, "test", new String(value, UTF_8)));
      default -> throw new IllegalArgumentException(op + " is no operation");
    };
  }

  private void run(JsonNode command, ObjectNode reply) throws Exception {
    UnaryOperator<String> field = each -> command.path(each).asText();
    String name = field.apply("name");
    Duration timeout = Duration.ofMillis(command.path("timeout_ms").asLong(10_000));
    DecreeClient client = shared.withTimeout(timeout);
    TransactionOptions options = (name.isEmpty() ? TransactionOptions.DEFAULT : TransactionOptions.named(name)).withTimeout(timeout);
    switch (field.apply("do")) {
      case "hello" -> reply.putArray("vias").add("mariadb").add("connector-j");
      case "execute" -> {
        Op[] ops = command.path("ops").valueStream().map(ConformanceDriver::opOf).toArray(Op[]::new);
        show(name.isEmpty() ? client.execute(ops) : client.execute(name, ops), reply);
      }
      case "snapshot" -> reply.put("at", client.takeSnapshot());
      case "scan" -> show(command.has("at") ? client.scanAt(field.apply("at"), field.apply("prefix")) : client.scan(field.apply("prefix")), reply);
      case "transfer" -> show(manager.atomic(options, transaction -> transfer(command, transaction, reply)), reply);
      case "listen" -> reply.put("url", ConformanceService.listen(manager, sources));
      case "span" -> show(manager.transaction(options, transaction -> span(command, transaction)), reply);
      case "saga" -> {
        client.sagas().start(name, field.apply("definition"));
        try {
          client.sagas().await(name, timeout);
        } finally {
          reply.put("state", client.sagas().get(name).state());
        }
      }
      case "consume" -> consume(command, reply);
      case "start" -> client.workflows().start(field.apply("type"), name, field.apply("input"));
      case "signal" -> client.workflows().signal(name, field.apply("signal"), field.apply("value"));
      case "cancel" -> client.workflows().cancel(name, "it was told to");
      case "result" -> reply.put("value", shared.workflows().await(name, timeout));
      default -> throw new IllegalArgumentException(field.apply("do") + " is no command");
    }
  }

  private void transfer(JsonNode command, DecreeTransaction transaction, ObjectNode reply) throws SQLException, InterruptedException {
    reply.put("ran", true);
    long id = command.path("id").asLong();
    long amount = command.path("amount").asLong();
    Store billing = command.path("via").asText().equals("connector-j") ? Store.CONNECTOR_J : Store.MARIADB;
    try (Connection from = sources.get(Store.POSTGRES).getConnection(); Connection to = sources.get(billing).getConnection()) {
      if (command.path("swallow").asBoolean()) {
        try {
          Store.update(to, "INSERT INTO accounts VALUES (" + id + ", 0)");
        } catch (SQLException e) {
          reply.put("swallowed", e.getMessage());
        }
      }
      Store.update(from, Store.add(id, -amount));
      Store.update(to, Store.add(id, amount));
      if (command.has("event")) {
        Outbox.postgres("outbox").emit(from, new Event(command.get("event").asText(), "test", Long.toString(id), "test", "{}"));
      }
    }
    addOne(command, transaction);
    transaction.respond(Long.toString(id));
    if (command.path("hang").asBoolean()) {
      OUT.println("{\"hanging\": true}");
      Thread.currentThread().join();
    }
    failIfTold(command);
  }

  private void span(JsonNode command, DecreeTransaction transaction) throws IOException, InterruptedException {
    addOne(command, transaction);
    HttpClient http = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    for (JsonNode url : command.path("urls")) {
      HttpRequest request = HttpRequest.newBuilder(URI.create(url.asText())).POST(HttpRequest.BodyPublishers.noBody()).build();
      if (manager.carrier().send(http, request, HttpResponse.BodyHandlers.discarding()).statusCode() / 100 != 2) {
        return; // the commit aborts
      }
    }
    failIfTold(command);
  }

  private void consume(JsonNode command, ObjectNode reply) throws SQLException {
    Store store = ConformanceService.storeOf(command.path("resource").asText());
    reply.put("duplicate", true);
    store.barrier(sources.get(store)).inbox("test").run(new Event(command.path("event").asText(), "test", "1", "test", ""), (connection, event) -> {
      reply.put("duplicate", false);
      Store.update(connection, Store.add(command.path("id").asLong(), command.path("amount").asLong()));
    });
  }

  private static void addOne(JsonNode command, DecreeTransaction transaction) {
    if (!command.path("key").asText().isEmpty()) {
      transaction.apply(Op.add(command.get("key").asText(), 1));
    }
  }

  private static void failIfTold(JsonNode command) {
    if (command.path("fail").asBoolean()) {
      throw OWN;
    }
  }
}
