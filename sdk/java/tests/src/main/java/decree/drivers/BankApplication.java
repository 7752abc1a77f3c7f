package decree.drivers;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.zaxxer.hikari.HikariDataSource;
import decree.Carrier;
import decree.DecreeClient;
import decree.DecreeException;
import decree.DecreeTransaction;
import decree.DecreeTransactionManager;
import decree.Op;
import decree.TransactionOptions;
import decree.UnknownOutcomeException;
import decree.rig.Store;
import jakarta.transaction.SystemException;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.Predicate;
import javax.net.ssl.SSLContext;
import javax.net.ssl.TrustManagerFactory;
import javax.sql.DataSource;

/**
 * An application of the fault runs. It serves the JSON-RPC calls of jepsen-like/internal/remote on its
 * standard input and output. Work without a name goes through begin and commit, so that the history judges what those report.
 */
public final class BankApplication {
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final String NOT_COMMITTED = "not committed: ";
  private static final int POOL_SIZE = 16;
  private static final int PATIENCE_MILLIS = 2000;

  private final DecreeTransactionManager manager;
  private final Map<String, DataSource> sources = new ConcurrentHashMap<>();
  private final ExecutorService threads = Executors.newCachedThreadPool();
  private final Store mysql;

  private BankApplication(Store mysql) throws IOException, GeneralSecurityException {
    this.mysql = mysql;
    List<String> endpoints = List.of(System.getenv("DECREE_ENDPOINTS").split(","));
    manager = new DecreeTransactionManager(new DecreeClient(endpoints, trusting(System.getenv("DECREE_TLS_CA")), System.getenv("DECREE_TOKEN")));
  }

  /** Takes the name of the Store whose driver is to reach MySQL. */
  public static void main(String[] args) throws IOException, GeneralSecurityException {
    BankApplication application = new BankApplication(Store.valueOf(args[0]));
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line = input.readLine(); line != null; line = input.readLine()) {
      JsonNode call = JSON.readTree(line);
      application.threads.execute(() -> {
        String error = application.serve(call.get("method").asText(), call.get("params").get(0));
        System.out.println(JSON.createObjectNode().put("id", call.get("id").asLong()).put("result", "").put("error", error));
      });
    }
    System.exit(0);
  }

  private static SSLContext trusting(String authority) throws IOException, GeneralSecurityException {
    if (authority.isEmpty()) {
      return null;
    }
    KeyStore store = KeyStore.getInstance(KeyStore.getDefaultType());
    store.load(null, null);
    try (var file = Files.newInputStream(Path.of(authority))) {
      store.setCertificateEntry("decree", CertificateFactory.getInstance("X.509").generateCertificate(file));
    }
    TrustManagerFactory trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    trust.init(store);
    SSLContext context = SSLContext.getInstance("TLS");
    context.init(null, trust.getTrustManagers(), null);
    return context;
  }

  /** Returns null for a commit. */
  private String serve(String method, JsonNode request) {
    if (method.equals("Client.WarmUp")) {
      warmUp(request);
      return null;
    }
    String name = request.get("Name").asText();
    Duration timeout = Duration.ofNanos(Math.max(1, request.get("Timeout").asLong()));
    TransactionOptions options = (name.isEmpty() ? TransactionOptions.DEFAULT : TransactionOptions.named(name)).withTimeout(timeout);
    try {
      if (method.equals("Client.Spanning")) {
        manager.transaction(options, transaction -> span(request, transaction));
      } else if (name.isEmpty()) {
        demarcate(request, timeout);
      } else {
        manager.atomic(options, transaction -> work(request, transaction, resource -> true));
      }
      return null;
    } catch (UnknownOutcomeException | SystemException e) {
      return e.toString();
    } catch (Exception e) {
      return NOT_COMMITTED + e;
    }
  }

  /** Takes a transaction that changes nothing through the cluster and both databases. */
  private void warmUp(JsonNode request) {
    try {
      manager.atomic(TransactionOptions.DEFAULT.withTimeout(Duration.ofSeconds(10)), transaction -> {
        for (String resource : List.of("postgres", "mysql")) {
          Store.update(source(request, resource), Store.add(-1, 0));
        }
      });
    } catch (SQLException | DecreeException e) {
      System.err.println("a fault has cut an application's warm-up short: " + e);
    }
  }

  private void demarcate(JsonNode request, Duration timeout) throws Exception {
    manager.setTransactionTimeout((int) Math.max(1, timeout.toSeconds()));
    manager.begin();
    try {
      work(request, manager.getTransaction(), resource -> true);
    } catch (SQLException | RuntimeException e) {
      manager.rollback();
      throw e;
    }
    manager.commit();
  }

  /** The owner has PostgreSQL and the shards. Another thread joins with MySQL, as a service would. */
  private void span(JsonNode request, DecreeTransaction transaction) throws Exception {
    work(request, transaction, "postgres"::equals);
    try (Carrier.Call call = manager.carrier().begin().orElseThrow()) {
      Future<String> receipt = threads.submit(() -> {
        manager.setTransactionTimeout((int) Math.max(1, Duration.ofNanos(request.get("Timeout").asLong()).toSeconds()));
        return manager.join(call.transaction(), joined -> runStatements(request, "mysql"::equals));
      });
      call.answered(200, List.of(receipt.get()));
    }
  }

  private void work(JsonNode request, DecreeTransaction transaction, Predicate<String> resources) throws SQLException {
    for (JsonNode change : request.get("Changes")) {
      String key = change.get("Key").asText();
      transaction.apply(change.get("Put").asText().isEmpty()
          ? Op.add(key, change.get("Add").asLong()).min(0) : Op.put(key, change.get("Put").asText()));
    }
    runStatements(request, resources);
  }

  private void runStatements(JsonNode request, Predicate<String> resources) throws SQLException {
    for (JsonNode statement : request.get("Statements")) {
      String resource = statement.get("Resource").asText();
      if (resources.test(resource) && Store.update(source(request, resource), statement.get("Text").asText()) != 1) {
        throw new IllegalStateException("the account holds too little");
      }
    }
  }

  private DataSource source(JsonNode request, String resource) {
    return sources.computeIfAbsent(resource, name -> {
      String given = request.get("Databases").valueStream().map(JsonNode::asText).filter(each -> each.startsWith(name + "=")).findAny().orElseThrow();
      HikariDataSource pool = (name.equals("postgres") ? Store.POSTGRES : mysql).pool(given.substring(name.length() + 1));
      pool.setMaximumPoolSize(POOL_SIZE);
      pool.setConnectionTimeout(PATIENCE_MILLIS);
      pool.setValidationTimeout(PATIENCE_MILLIS / 2);
      pool.setInitializationFailTimeout(-1);
      return manager.dataSource(name, pool);
    });
  }
}
