package decree;

import java.sql.SQLException;
import java.sql.Savepoint;
import java.util.HashSet;
import java.util.Locale;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Keeps a failed statement's error until a rollback to an earlier savepoint undoes it. MySQL would go on without the statement,
 * and so would PostgreSQL if the driver has failed before sending it.
 */
final class StatementErrors {
  private static final String TRANSACTION_FAILED = "25P02";
  private static final String NAME = "[`\"]?([^`\";\\s]+)[`\"]?\\s*;?\\s*";
  private static final Pattern SETTING = Pattern.compile("\\s*SAVEPOINT\\s+" + NAME, Pattern.CASE_INSENSITIVE);
  private static final Pattern ROLLING_BACK =
      Pattern.compile("\\s*ROLLBACK\\s+(?:WORK\\s+)?TO\\s+(?:SAVEPOINT\\s+)?" + NAME, Pattern.CASE_INSENSITIVE);

  private final boolean postgres;
  /** The savepoints that were set while no failure stood, by name, or as themselves if they have none. */
  private final Set<Object> sound = new HashSet<>();
  private volatile SQLException standing;
  private volatile SQLException last;
  /** The server may have rolled everything back, or a driver may have connected anew. A later statement could commit by itself. */
  private boolean lost;

  StatementErrors(boolean postgres) {
    this.postgres = postgres;
  }

  void failed(SQLException error) {
    if (!TRANSACTION_FAILED.equals(error.getSQLState())) {
      last = error;
    }
    String family = Failure.family(error);
    lost |= family.isEmpty() || Failure.endsSession(error) || !postgres && (family.equals("40") || family.equals("XA"));
    if (standing == null) {
      standing = error;
    }
  }

  void admit() throws SQLException {
    if (lost) {
      throw new SQLException("the transaction has failed: " + standing.getMessage(), TRANSACTION_FAILED, standing);
    }
  }

  /** Hears of a statement that may be about a savepoint. */
  void succeeded(String sql) {
    Matcher set = SETTING.matcher(sql);
    Matcher back = ROLLING_BACK.matcher(sql);
    if (set.matches()) {
      savepointSet(set.group(1).toLowerCase(Locale.ROOT));
    } else if (back.matches()) {
      rolledBackTo(back.group(1).toLowerCase(Locale.ROOT));
    } else if (standing != null && sql.toLowerCase(Locale.ROOT).contains("savepoint")) { // it may have moved one past the failure
      sound.clear();
    }
  }

  static Object keyOf(Savepoint savepoint) {
    try {
      return savepoint.getSavepointName().toLowerCase(Locale.ROOT);
    } catch (SQLException e) { // it has a number instead
      return savepoint;
    }
  }

  void savepointSet(Object key) {
    if (standing == null) {
      sound.add(key);
    } else {
      sound.remove(key);
    }
  }

  void rolledBackTo(Object key) {
    if (sound.contains(key) && !lost) {
      standing = null;
    }
  }

  /** Gives the error that keeps the transaction from committing, or null. */
  SQLException standing() {
    return standing;
  }

  /** Whether the server may be down, or no longer the primary. */
  boolean suggestOutage() {
    return last != null && Failure.kindOf(last).equals("unavailable");
  }

  /** Gives the error of a statement here that lies behind an exception, or null. */
  SQLException behind(Throwable exception) {
    for (Throwable each : Failure.chain(exception)) {
      if (each == last || each == standing) {
        return (SQLException) each;
      }
      if (postgres && each instanceof SQLException error && TRANSACTION_FAILED.equals(error.getSQLState())) {
        return last;
      }
    }
    return null;
  }
}
