package decree;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.time.Duration;
import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.ReentrantLock;

/**
 * A pool's connection, for the length of one transaction. Calls on it run one at a time. Once it is sealed the application's
 * are refused, since they would miss the prepare, or run in somebody else's transaction.
 */
final class Session {
  private static final Duration CANCEL_INTERVAL = Duration.ofMillis(100);
  /** Has the deadline's alarm come first, so that the failure is a time-out and not a lost connection. */
  private static final Duration ALARM_LEAD = Duration.ofMillis(250);

  /** A call on the connection. */
  interface Call<T> {
    T run() throws SQLException;
  }

  /** Runs before a call of the application's, and may refuse it. */
  interface Guard {
    Guard NONE = () -> { };

    void run() throws SQLException;
  }

  final Connection connection;
  final StatementErrors errors;
  /** Each that the application has open, with the handle that made it. */
  final Map<Statement, Handle> statements = new IdentityHashMap<>();
  private final ReentrantLock lock = new ReentrantLock();
  private final AtomicInteger cancels = new AtomicInteger();
  private final boolean poolAutoCommit;
  private final int poolTimeout;
  private Deadline deadline;
  private boolean ending;
  private boolean ended;
  private volatile Statement running;
  private volatile boolean cancellable = true;
  private volatile boolean sealed;
  private volatile String stopped;

  /** Closes the connection if it fails. The deadline may be null. */
  Session(Connection connection, boolean postgres, Deadline deadline) throws SQLException {
    this.connection = connection;
    this.errors = new StatementErrors(postgres);
    this.deadline = deadline;
    try {
      poolAutoCommit = connection.getAutoCommit();
      poolTimeout = connection.getNetworkTimeout();
    } catch (SQLException | RuntimeException e) {
      discard();
      throw e;
    }
  }

  <T> T locked(Call<T> call) throws SQLException {
    lock.lock();
    try {
      return call.run();
    } finally {
      lock.unlock();
    }
  }

  boolean isSealed() {
    return sealed;
  }

  boolean isBusy() {
    return running != null;
  }

  void checkUsable() throws SQLException {
    if (sealed) {
      throw new SQLException(stopped == null ? "the connection's transaction is over" : stopped, "25000");
    }
  }

  /** Takes no more of the application's calls, and waits for the one that it has. */
  void seal() {
    sealed = true;
    lock.lock();
    lock.unlock();
  }

  /** Seals it from any thread, cancels its statement, and lets only {@link #end} run others. */
  void stop(String why) {
    if (stopped == null) {
      stopped = why;
    }
    sealed = true;
    if (running != null && cancellable) { // a statement sets these first, and then looks at stopped
      Alarms.now(this::cancel);
    }
  }

  /** From now on, a statement that outlasts the deadline loses the connection instead. */
  void stopCancelling() {
    cancellable = false;
  }

  /** It repeats, since a cancel that overtakes its statement is lost. */
  private void cancel() {
    for (boolean again = true; again; again = running != null && Deadline.in(Transport.MAX_TIMEOUT).pause(CANCEL_INTERVAL)) {
      cancels.incrementAndGet();
      try {
        Statement statement = running;
        if (statement != null && cancellable) {
          statement.cancel();
        }
      } catch (SQLException | RuntimeException e) {
        Log.debug("a statement was not cancelled, and ends with its network time-out", e);
      } finally {
        cancels.decrementAndGet();
      }
    }
  }

  /** Runs a statement that {@link #stop} can cancel. A server that stays silent for long after the deadline loses the connection. */
  <T> T running(Statement statement, Call<T> call) throws SQLException {
    if (ending) {
      return call.run();
    }
    running = statement;
    try {
      if (stopped != null) {
        throw new SQLException(stopped, "57014");
      }
      limitSilence();
      return call.run();
    } finally {
      running = null;
    }
  }

  void limitSilence() throws SQLException {
    if (deadline != null) {
      int millis = (int) deadline.left().plus(cancellable || ending ? Cluster.FINISH_TIME : ALARM_LEAD).toMillis();
      connection.setNetworkTimeout(Runnable::run, poolTimeout > 0 ? Math.min(poolTimeout, millis) : millis);
    }
  }

  /** Runs one of the SDK's own statements. */
  void execute(String sql) throws SQLException {
    locked(() -> {
      try (Statement statement = connection.createStatement()) {
        statement.setEscapeProcessing(false);
        return running(statement, () -> statement.execute(sql));
      }
    });
  }

  /** Gives the one row of such a query, as text. It is a prepared statement, so that the driver may keep its plan. */
  List<String> row(String sql) throws SQLException {
    return locked(() -> {
      try (PreparedStatement statement = connection.prepareStatement(sql); ResultSet rows = running(statement, statement::executeQuery)) {
        if (!rows.next()) {
          throw new SQLException("the query has no row", "02000");
        }
        List<String> row = new ArrayList<>();
        for (int column = 1, columns = rows.getMetaData().getColumnCount(); column <= columns; column++) {
          row.add(Objects.requireNonNullElse(rows.getString(column), ""));
        }
        return row;
      }
    });
  }

  /**
   * Runs the last statements, which nothing cancels, and gives the connection back. Only the first call counts.
   * The connection is used again only if they return true, which says that it is outside of any transaction.
   */
  void end(Call<Boolean> last) {
    stop("the connection's transaction is over");
    lock.lock();
    try {
      if (!ended) {
        ended = true;
        ending = true;
        release(last);
      }
    } finally {
      ending = false;
      lock.unlock();
    }
  }

  private void release(Call<Boolean> last) {
    boolean released = false;
    try {
      deadline = Deadline.in(Duration.ZERO);
      limitSilence();
      for (Statement statement : statements.keySet()) {
        statement.close();
      }
      // A cancel that is still on its way would strike the connection's next user.
      if (last.run() && cancels.get() == 0) {
        connection.setAutoCommit(poolAutoCommit);
        connection.setNetworkTimeout(Runnable::run, poolTimeout);
        connection.close();
        released = true;
      }
    } catch (SQLException | RuntimeException e) {
      Log.debug("a connection failed at the end of its transaction; the database or the nodes finish its branch", e);
    } finally {
      statements.clear();
      if (!released) {
        discard();
      }
    }
  }

  /** JDBC has no way to evict a connection, but pools do so once a call fails on one that is closed. */
  private void discard() {
    try (connection) {
      connection.abort(Runnable::run);
      try (Statement statement = connection.createStatement()) {
        statement.execute("SELECT 1");
      }
    } catch (SQLException | RuntimeException e) {
      Log.debug("a connection is closed", e);
    }
  }
}
