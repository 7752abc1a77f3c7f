package decree;

import java.sql.SQLException;
import java.sql.SQLNonTransientConnectionException;
import java.sql.SQLTransactionRollbackException;
import java.sql.SQLTransientConnectionException;
import java.util.ArrayList;
import java.util.List;
import java.util.Set;

/**
 * Why a transaction cannot commit. It never leaves the SDK. A name that is wrongly left free costs a retry;
 * one that is wrongly consumed refuses good work for a day.
 */
final class Failure extends RuntimeException {
  private static final long serialVersionUID = 1;

  // These go by PostgreSQL's SQLSTATE or MySQL's number, or by a state's class. client/failure.go explains each.
  private static final Set<String> OPERATION_CAUSES = words("check_failed out_of_bounds not_a_number overflow too_large quota no_run");
  private static final Set<String> WORK_CLASSES = words("02 21 22 23 27 44 P0");
  private static final Set<String> WORK_CODES = words("1172 1265 1300 1366 1411 1525 1369 1644 3819");
  private static final Set<String> SCHEMA_CODES = words("2200H 167 22023 22P03 1052 1058 1136 1222");
  private static final Set<String> SERVER_CLASSES = words("00 01 03 07 08 09 0A 0B 0F 0K 0L 0N 0P 0Z 10 20 24 25 26 28 2B 2D 2E 2F 34 35 38 39 "
      + "3B 3D 3F 40 42 53 54 55 57 58 70 72 F0 HV HY OP S1 SR XA XX");
  private static final Set<String> CONFLICT_CODES = words("55P03 1205 3572 1614 1020");
  private static final Set<String> OUTAGE_CLASSES = words("08 53 57 70");
  private static final Set<String> OUTAGE_CODES = words("25P03 25P04 3024 25006 1290 1203 1226 26000 42P05");

  /** A word of the enum Cause in api/decree.proto. */
  final String kind;

  Failure(String kind, String reason, Throwable cause) {
    super(Text.line(reason), cause, false, false);
    this.kind = kind;
  }

  static Failure of(String resource, SQLException error) {
    return new Failure(kindOf(error), resource + ": " + Text.messageOf(error), error);
  }

  static String kindOf(SQLException error) {
    String family = family(error);
    if (family.equals("40") || CONFLICT_CODES.contains(code(error))) {
      return "conflict";
    }
    boolean outage = family.isEmpty() || OUTAGE_CLASSES.contains(family) || OUTAGE_CODES.contains(code(error)) || endsSession(error);
    return outage ? "unavailable" : "refused";
  }

  /** Whether the server's session is gone. MariaDB's driver, having connected anew, says 25S03, or within a result wraps the cause in HY000. */
  static boolean endsSession(SQLException error) {
    return chain(error).stream()
        .anyMatch(each -> each instanceof SQLException cause && (family(cause).equals("08") || "25S03".equals(cause.getSQLState())));
  }

  static String family(SQLException error) {
    String state = error.getSQLState();
    return state == null || state.length() < 2 ? "" : state.substring(0, 2);
  }

  private static String code(SQLException error) {
    return error.getErrorCode() > 0 ? Integer.toString(error.getErrorCode()) : String.valueOf(error.getSQLState());
  }

  /** An exception and its causes. */
  static List<Throwable> chain(Throwable error) {
    List<Throwable> chain = new ArrayList<>();
    for (Throwable each = error; each != null && !chain.contains(each); each = each.getCause()) {
      chain.add(each);
    }
    return chain;
  }

  /** Whether it is the data's answer to the work, and so consumes a name. */
  boolean inWork() {
    if (!kind.equals("refused")) {
      return OPERATION_CAUSES.contains(kind);
    }
    // With no error, a statement has ended the transaction. Part of that work may have committed, so it must not run again.
    if (!(getCause() instanceof SQLException error)) {
      return true;
    }
    String family = family(error);
    boolean refusesWork = WORK_CODES.contains(code(error))
        || !SCHEMA_CODES.contains(code(error)) && (WORK_CLASSES.contains(family) || !SERVER_CLASSES.contains(family));
    return refusesWork && !getMessage().contains("no partition of relation");
  }

  OutcomeException as(Result.Outcome outcome) {
    return OutcomeException.of(Result.of(outcome, kind, getMessage()), getCause());
  }

  /** Whether an exception is one that {@link #as} has made of this. */
  boolean isToldBy(Throwable exception) {
    return exception instanceof OutcomeException told && told.result().equals(Result.of(told.result().outcome(), kind, getMessage()));
  }

  /** For a caller of JDBC. Frameworks take the state of a rollback for a lock conflict, so what is wrong with the set-up has another. */
  SQLException asSqlException() {
    OutcomeException cause = as(Result.Outcome.ABORTED);
    return switch (kind) {
      case "unavailable" -> new SQLTransientConnectionException(getMessage(), "08001", cause);
      case "wrong_resource" -> new SQLNonTransientConnectionException(getMessage(), "08004", cause);
      default -> new SQLTransactionRollbackException(getMessage(), "40000", cause);
    };
  }

  private static Set<String> words(String list) {
    return Set.of(list.split(" "));
  }
}
