package decree;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import javax.sql.DataSource;

/**
 * A service's side of sagas and TCC, whose calls come twice, late and out of order. It runs a handler and the record of its call
 * in one local transaction, in the table decree_barrier.
 */
public final class Barrier {
  static final int MAX_ID_BYTES = 128;
  private static final int DEADLOCK_TRIES = 5;
  private static final Set<String> OPENING = Set.of("action", "try", "callback");
  private static final Set<String> UNDOING = Set.of("compensate", "cancel");

  /**
   * One request from the cluster. The gid and the branch are the same for an action and its compensation.
   *
   * @param op action, compensate, callback, try, confirm or cancel
   * @param payload JSON text, or empty
   * @param age how long ago the action was first tried, if this is a retry or a compensation
   */
  public record Call(String gid, String branch, String op, String payload, Duration age) {
    /** Checks the ids and the op. */
    public Call {
      Text.within("gid", gid, 1, MAX_ID_BYTES);
      Text.within("branch_id", branch, 1, MAX_ID_BYTES);
      if (!OPENING.contains(op) && !UNDOING.contains(op) && !op.equals("confirm")) {
        throw RefusedException.invalid("the op is none of action, compensate, callback, try, confirm and cancel");
      }
    }
  }

  /** Does a call's work on the given connection, and returns its result as JSON text, or null. It may run again after a deadlock. */
  @FunctionalInterface
  public interface Handler {
    String handle(Connection connection, Call call) throws SQLException;
  }

  /** The first is the result or the refusal of the action or try, and the second that of what followed. */
  private record Row(String state, byte[] first, byte[] second) { }

  private interface Local<T> {
    T run(Session session) throws SQLException;
  }

  private final DataSource pool;
  private final BarrierSql sql;

  private Barrier(DataSource pool, BarrierSql sql) {
    this.pool = Objects.requireNonNull(pool, "pool");
    this.sql = sql;
  }

  public static Barrier postgres(DataSource pool) {
    return new Barrier(pool, BarrierSql.POSTGRES);
  }

  /** Makes one for MySQL or MariaDB. */
  public static Barrier mysql(DataSource pool) {
    return new Barrier(pool, BarrierSql.MYSQL);
  }

  /** Creates the table, unless it exists. Several processes may call it at once. */
  public void createTable() throws SQLException {
    inTransaction(session -> update(session, sql.schema()));
  }

  /** Gives a consumer each event once. */
  public Inbox inbox(String consumer) {
    return new Inbox(this, consumer);
  }

  /** Is {@link #run} for an HTTP request. Check the request's {@link Signatures signature} first. */
  public ServiceReply handle(ServiceRequest request, Handler handler) {
    return ServiceReply.of(() -> {
      String age = request.header("Decree-Age");
      Call call = new Call(request.parameter("gid"), request.parameter("branch_id"), request.parameter("op"), request.text(),
          Duration.ofSeconds(age.matches("\\d{1,10}") ? Long.parseLong(age) : 0));
      return () -> run(call, handler);
    });
  }

  /**
   * Runs the handler unless the call is a duplicate, or undoes what never happened, or comes after its undo.
   * It returns the result or throws the {@link Refusal}, each as it was the first time.
   */
  public String run(Call call, Handler handler) throws SQLException {
    for (int tries = 1; ; tries++) {
      try {
        return answer(inTransaction(session -> once(session, call, handler)), call);
      } catch (SQLException | RuntimeException e) {
        boolean deadlock = Failure.chain(e).stream().anyMatch(each -> each instanceof SQLException error && Failure.family(error).equals("40"));
        Duration pause = Duration.ofMillis(ThreadLocalRandom.current().nextInt(1 << tries));
        if (!deadlock || tries == DEADLOCK_TRIES || !Deadline.in(Transport.MAX_TIMEOUT).pause(pause)) {
          throw e;
        }
      }
    }
  }

  /** Deletes the rows that have not changed for so long, but for open reservations, and counts them. */
  public long prune(Duration age) throws SQLException {
    if (age.isNegative()) {
      throw RefusedException.invalid(age + " is no age");
    }
    long deleted = 0;
    int rows;
    do {
      rows = inTransaction(session -> {
        int some = update(session, sql.prune(), microseconds(age));
        if (some > 0) {
          update(session, sql.markPruned(), microseconds(age));
        }
        return some;
      });
      deleted += rows;
    } while (rows > 0);
    return deleted;
  }

  private Row once(Session session, Call call, Handler handler) throws SQLException {
    // The insert comes first and locks the row. A locking read of a missing row would take a gap lock in MySQL, on which two cancels deadlock.
    update(session, sql.claim(), call.gid, call.branch);
    Row old;
    try (PreparedStatement read = prepare(session, BarrierSql.READ, call.gid, call.branch); ResultSet rows = read.executeQuery()) {
      rows.next();
      old = new Row(rows.getString(1), rows.getBytes(2), rows.getBytes(3));
    }
    if (old.state.equals("new") && !call.age.isZero()) {
      try (PreparedStatement read = prepare(session, sql.mayBePruned(), microseconds(call.age)); ResultSet rows = read.executeQuery()) {
        if (rows.next()) {
          throw new IllegalStateException("the barrier may have pruned its record of this step; see what the service has done, and resolve the step");
        }
      }
    }
    Row row = OPENING.contains(call.op) ? open(session, old, call, handler) : follow(session, old, call, handler);
    if (!row.state.equals(old.state)) {
      update(session, sql.write(), row.state, row.first, row.second, call.gid, call.branch);
    }
    return row;
  }

  /** Runs an action or a try. A refusal is recorded too, or a late duplicate might succeed. */
  private Row open(Session session, Row row, Call call, Handler handler) throws SQLException {
    if (!row.state.equals("new")) {
      return row;
    }
    try {
      return new Row(call.op.equals("try") ? "reserved" : "done", handle(session, call, handler), null);
    } catch (SQLException | RuntimeException e) {
      Optional<Throwable> refusal = Failure.chain(e).stream().filter(Refusal.class::isInstance).findFirst();
      if (refusal.isEmpty()) {
        throw e;
      }
      session.errors.admit(); // a deadlock is no ground for a refusal
      session.execute("ROLLBACK TO SAVEPOINT decree_barrier");
      return new Row("refused", Text.messageOf(refusal.get()).getBytes(UTF_8), null);
    }
  }

  /** Gives the row as a compensation, a cancel or a confirm leaves it. */
  private Row follow(Session session, Row row, Call call, Handler handler) throws SQLException {
    boolean undoes = UNDOING.contains(call.op);
    if (undoes ? row.state.equals("undone") || row.state.equals("refused") : row.state.equals("confirmed")) {
      return row;
    }
    if (undoes && row.state.equals("new")) {
      return new Row("undone", null, null);
    }
    if (row.state.equals("reserved") || undoes && row.state.equals("done")) {
      return new Row(undoes ? "undone" : "confirmed", row.first, handle(session, call, handler));
    }
    throw new IllegalStateException("a " + call.op + " came for a branch that the barrier has as " + row.state);
  }

  /** The savepoint is gone if the transaction is, as after a deadlock that the handler has ignored, even on an unwrapped connection. */
  private static byte[] handle(Session session, Call call, Handler handler) throws SQLException {
    session.execute("SAVEPOINT decree_barrier");
    String result;
    try {
      result = handler.handle(Handle.on(session, Session.Guard.NONE, Session.Guard.NONE), call);
    } finally {
      session.seal();
    }
    if (session.errors.standing() != null) {
      throw session.errors.standing();
    }
    try {
      session.execute("RELEASE SAVEPOINT decree_barrier");
    } catch (SQLException e) {
      throw Objects.requireNonNullElse(session.errors.behind(e), e);
    }
    return result == null ? null : Text.utf8("handler's result", result);
  }

  private static String answer(Row row, Call call) {
    if (!OPENING.contains(call.op)) {
      return text(row.second);
    }
    return switch (row.state) {
      case "refused" -> throw new Refusal.Recorded(text(row.first));
      case "undone" -> throw new Refusal.Recorded("it came after its cancel or compensation");
      default -> text(row.first);
    };
  }

  private static String text(byte[] bytes) {
    return bytes == null ? "" : new String(bytes, UTF_8);
  }

  /** With auto-commit off, a statement that follows a deadlock cannot commit by itself. */
  private <T> T inTransaction(Local<T> work) throws SQLException {
    Session session = new Session(pool.getConnection(), sql.postgres(), null);
    try {
      session.connection.setAutoCommit(false);
      T value = work.run(session);
      session.connection.commit();
      return value;
    } finally {
      session.end(() -> {
        session.connection.rollback();
        return true;
      });
    }
  }

  private static int update(Session session, String sql, Object... values) throws SQLException {
    try (PreparedStatement statement = prepare(session, sql, values)) {
      statement.execute();
      return statement.getUpdateCount();
    }
  }

  private static PreparedStatement prepare(Session session, String sql, Object... values) throws SQLException {
    PreparedStatement statement = session.connection.prepareStatement(sql);
    for (int i = 0; i < values.length; i++) {
      statement.setObject(i + 1, values[i]);
    }
    return statement;
  }

  private static long microseconds(Duration time) {
    return TimeUnit.MICROSECONDS.convert(time);
  }
}
