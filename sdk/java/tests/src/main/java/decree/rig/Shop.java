package decree.rig;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.zaxxer.hikari.HikariDataSource;
import decree.DecreeClient;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.time.Instant;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.concurrent.Future;
import java.util.concurrent.FutureTask;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import javax.sql.DataSource;

/** The node and the databases that test/rig/withshop has started. Tests share them, and keep to accounts of their own. */
public final class Shop {
  public static final String ENDPOINT = System.getenv("DECREE_ENDPOINTS");
  public static final DecreeClient CLIENT = new DecreeClient(List.of(ENDPOINT)).withTimeout(Duration.ofMinutes(1));
  public static final long OPENING = 100;

  private static final Map<Store, HikariDataSource> POOLS = Stream.of(Store.values()).collect(Collectors.toMap(store -> store, Store::pool));
  private static final AtomicInteger ACCOUNTS = new AtomicInteger();
  private static final Duration PATIENCE = Duration.ofMinutes(1);

  private Shop() { }

  /** Gives a pool that knows nothing of transactions. */
  public static HikariDataSource pool(Store store) {
    return POOLS.get(store);
  }

  /** Opens an account in both databases. */
  public static int account() throws SQLException {
    int id = ACCOUNTS.incrementAndGet();
    for (Store store : List.of(Store.POSTGRES, Store.MARIADB)) {
      Store.update(pool(store), "INSERT INTO accounts VALUES (" + id + ", " + OPENING + ")");
    }
    return id;
  }

  public static String value(DataSource source, String query) throws SQLException {
    try (Connection connection = source.getConnection(); Statement statement = connection.createStatement()) {
      ResultSet rows = statement.executeQuery(query);
      return rows.next() ? rows.getString(1) : null;
    }
  }

  /** Waits for the row's lock, and so for any branch that has written it. */
  public static long balance(Store store, int id) throws SQLException {
    return Long.parseLong(value(pool(store), "SELECT balance FROM accounts WHERE id = " + id + " FOR UPDATE"));
  }

  public static void expect(int id, long orders, long billing) throws SQLException {
    assertEquals(List.of(orders, billing), List.of(balance(Store.POSTGRES, id), balance(Store.MARIADB, id)));
  }

  public static void expectUntouched(int id) throws SQLException {
    expect(id, OPENING, OPENING);
  }

  public static void await(String what, Callable<Boolean> condition) throws Exception {
    Instant end = Instant.now().plus(PATIENCE);
    while (!condition.call()) {
      assertTrue(Instant.now().isBefore(end), "gave up waiting until " + what);
      Thread.sleep(10);
    }
  }

  /** Waits until no branch is prepared, and checks that every connection is back in its pool. */
  public static void expectSettled() throws Exception {
    await("nothing is prepared",
        () -> value(pool(Store.POSTGRES), "SELECT gid FROM pg_prepared_xacts") == null && value(pool(Store.MARIADB), "XA RECOVER") == null);
    await("the connections are back", () -> POOLS.values().stream().map(HikariDataSource::getHikariPoolMXBean)
        .allMatch(pool -> pool == null || pool.getActiveConnections() == 0));
  }

  /** Runs something on a thread of its own. */
  public static <T> Future<T> meanwhile(Callable<T> work) {
    FutureTask<T> task = new FutureTask<>(work);
    new Thread(task).start();
    return task;
  }
}
