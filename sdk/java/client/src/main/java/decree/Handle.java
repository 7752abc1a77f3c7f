package decree;

import java.lang.reflect.Method;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Savepoint;
import java.sql.Statement;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Map;
import java.util.regex.Pattern;

/** A connection as the application has it within a transaction. Closing it leaves the transaction open, and it cannot end that. */
final class Handle implements JdbcProxy.Interceptor {
  /** Any statement that ends a transaction or sets a savepoint has one of these words. */
  private static final Pattern RISKY = Pattern.compile("\\b(commit|rollback|end|abort|transaction|savepoint)\\b", Pattern.CASE_INSENSITIVE);

  private final Session session;
  private final Session.Guard beforeRisk;
  private final Session.Guard beforeStatement;
  /** The text of those prepared statements that are risky. */
  private final Map<Object, String> preparedRisks = new IdentityHashMap<>(1);
  private volatile boolean closed;

  private Handle(Session session, Session.Guard beforeRisk, Session.Guard beforeStatement) {
    this.session = session;
    this.beforeRisk = beforeRisk;
    this.beforeStatement = beforeStatement;
  }

  static Connection on(Session session, Session.Guard beforeRisk, Session.Guard beforeStatement) {
    return JdbcProxy.of(session.connection, new Handle(session, beforeRisk, beforeStatement));
  }

  @Override
  public Object intercept(Object target, Method method, Object[] args) throws SQLException {
    String name = method.getName();
    boolean over = closed || session.isSealed();
    if (name.equals("isClosed") && over || name.equals("isValid") && over) {
      return name.equals("isClosed");
    }
    if (name.equals("cancel")) { // it comes from another thread, while the statement has the lock
      return over ? null : JdbcProxy.forward(target, method, args);
    }
    return session.locked(() -> {
      if (name.equals("close")) {
        return close(target, method);
      }
      if (name.equals("getWarnings") && over || name.equals("clearWarnings") && over) { // frameworks ask as they clean up
        return null;
      }
      if (JdbcProxy.executes(target, method)) {
        beforeStatement.run();
      }
      session.checkUsable();
      if (closed) {
        throw new SQLException("the connection is closed", "08003");
      }
      String risky = hasSql(name, args) && RISKY.matcher((String) args[0]).find() ? (String) args[0] : null;
      if (risky != null || name.equals("unwrap") || name.equals("setSavepoint")) {
        beforeRisk.run();
      }
      if (target != session.connection) {
        return onOther(target, method, args, risky);
      }
      Object value = onConnection(method, args);
      if (risky != null) {
        preparedRisks.put(value, risky);
      }
      return value;
    });
  }

  private static boolean hasSql(String name, Object[] args) {
    return args != null && args[0] instanceof String && (name.startsWith("execute") || name.startsWith("prepare") || name.equals("addBatch"));
  }

  private Object close(Object target, Method method) throws SQLException {
    boolean open = !closed && !session.isSealed(); // the session closes what is left at its end
    if (target == session.connection) {
      closed = true;
      for (Statement statement : List.copyOf(session.statements.keySet())) {
        if (open && session.statements.remove(statement, this)) {
          watchedForLoss(() -> {
            statement.close();
            return null;
          });
        }
      }
    } else if (open) {
      session.statements.remove(target);
      preparedRisks.remove(target);
      watched(() -> JdbcProxy.forward(target, method, null)); // it may read the rest of a result
    }
    return null;
  }

  private Object onConnection(Method method, Object[] args) throws SQLException {
    Session.Call<Object> call = () -> JdbcProxy.forward(session.connection, method, args);
    switch (method.getName()) {
      case "getAutoCommit":
        return false;
      case "setAutoCommit":
        return unless((Boolean) args[0], "auto-commit cannot be turned on within a transaction");
      case "setTransactionIsolation":
        Object level = watchedForLoss(session.connection::getTransactionIsolation);
        return unless(!args[0].equals(level), "set the isolation on the transaction, before it connects");
      case "isValid":
        boolean valid = (Boolean) watchedForLoss(call);
        if (!valid) { // the driver may have connected anew
          session.errors.failed(new SQLException("the connection is no longer valid", "08006"));
        }
        return valid;
      case "commit", "abort":
        return unless(true, "a connection cannot end the transaction that it is part of");
      case "rollback":
        if (args == null) {
          SQLException refusal = new SQLException("a connection cannot end the transaction that it is part of; that will now roll back");
          session.errors.failed(refusal); // whoever ignores the refusal still means the work to be undone
          throw refusal;
        }
        Object key = StatementErrors.keyOf((Savepoint) args[0]);
        watched(call);
        session.errors.rolledBackTo(key);
        return null;
      case "setSavepoint":
        session.errors.admit();
        Savepoint savepoint = (Savepoint) watched(call);
        session.errors.savepointSet(StatementErrors.keyOf(savepoint));
        return savepoint;
      default:
        Object value = watchedForLoss(call);
        if (value instanceof Statement statement) {
          session.statements.put(statement, this);
        }
        return value;
    }
  }

  private static Object unless(boolean wrong, String why) throws SQLException {
    if (wrong) {
      throw new SQLException(why, "25000");
    }
    return null;
  }

  private Object onOther(Object target, Method method, Object[] args, String risky) throws SQLException {
    Session.Call<Object> call = () -> JdbcProxy.forward(target, method, args);
    if (JdbcProxy.executes(target, method)) {
      session.errors.admit();
      Object value = watched(target instanceof Statement statement ? () -> session.running(statement, call) : call);
      String sql = risky != null ? risky : preparedRisks.get(target);
      if (sql != null) {
        session.errors.succeeded(sql);
      }
      return value;
    }
    // These may be the first to hear that a statement has failed.
    return method.getName().equals("next") || method.getName().equals("getMoreResults") ? watched(call) : watchedForLoss(call);
  }

  private Object watched(Session.Call<Object> call) throws SQLException {
    try {
      return call.run();
    } catch (SQLException e) {
      session.errors.failed(e);
      throw e;
    }
  }

  /** For a call whose failure leaves the transaction sound, unless the session has gone with it. */
  private Object watchedForLoss(Session.Call<Object> call) throws SQLException {
    try {
      return call.run();
    } catch (SQLException e) {
      if (Failure.endsSession(e)) {
        session.errors.failed(e);
      }
      throw e;
    }
  }
}
