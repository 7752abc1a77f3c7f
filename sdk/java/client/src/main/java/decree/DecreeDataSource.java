package decree;

import java.io.PrintWriter;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.SQLFeatureNotSupportedException;
import java.util.Collections;
import java.util.Map;
import java.util.Objects;
import java.util.WeakHashMap;
import java.util.logging.Logger;
import javax.sql.DataSource;

/**
 * A pool whose connections take part in the thread's transaction. All that a transaction gets from it lead to one branch.
 * Outside of a transaction they are the pool's own. {@link DecreeTransactionManager#dataSource} makes one.
 */
public final class DecreeDataSource implements DataSource {
  final String resource;
  final DataSource pool;
  /** PostgreSQL's connections that have passed the check of their identity. */
  final Map<Connection, PostgresBranch.Admission> admitted = Collections.synchronizedMap(new WeakHashMap<>());
  private final DecreeTransactionManager manager;

  DecreeDataSource(DecreeTransactionManager manager, String resource, DataSource pool) {
    this.manager = manager;
    this.resource = Resource.checkName(resource);
    this.pool = Objects.requireNonNull(pool, "pool");
  }

  /**
   * Gives a connection, and enlists it if the thread has a transaction.
   *
   * @throws SQLException also if the nodes could not recover a branch on it, with the reason; the transaction then rolls back
   */
  @Override
  public Connection getConnection() throws SQLException {
    DecreeTransaction transaction = manager.getTransaction();
    return transaction == null ? outside(pool.getConnection()) : transaction.work.connect(this);
  }

  @Override
  public Connection getConnection(String user, String password) throws SQLException {
    if (manager.getTransaction() != null) {
      throw new SQLFeatureNotSupportedException("a transaction connects to " + resource + " only as the pool's own user");
    }
    return outside(pool.getConnection(user, password));
  }

  /** A statement on a connection from before the transaction would commit by itself. */
  private Connection outside(Connection connection) {
    return JdbcProxy.of(connection, (target, method, args) -> {
      if (JdbcProxy.executes(target, method)) {
        refuseInAnother(null);
      }
      return JdbcProxy.forward(target, method, args);
    });
  }

  /** Dooms the thread's transaction if it would commit without a statement. The statement's connection is part of some work, or with null of none. */
  void refuseInAnother(Work own) throws SQLException {
    DecreeTransaction transaction = manager.getTransaction();
    if (transaction != null && transaction.work != own) {
      String origin = own == null ? "from before the transaction" : "from another transaction than the thread's";
      String why = "this connection to " + resource + " is " + origin + ", and is no part of it; get one after begin";
      throw transaction.work.failSql(new Failure("cancelled", why, null)).asSqlException();
    }
  }

  @Override
  public <T> T unwrap(Class<T> type) throws SQLException {
    return type.isInstance(this) ? type.cast(this) : pool.unwrap(type);
  }

  @Override
  public boolean isWrapperFor(Class<?> type) throws SQLException {
    return type.isInstance(this) || pool.isWrapperFor(type);
  }

  @Override
  public PrintWriter getLogWriter() throws SQLException {
    return pool.getLogWriter();
  }

  @Override
  public void setLogWriter(PrintWriter writer) throws SQLException {
    pool.setLogWriter(writer);
  }

  @Override
  public int getLoginTimeout() throws SQLException {
    return pool.getLoginTimeout();
  }

  @Override
  public void setLoginTimeout(int seconds) throws SQLException {
    pool.setLoginTimeout(seconds);
  }

  @Override
  public Logger getParentLogger() throws SQLFeatureNotSupportedException {
    return pool.getParentLogger();
  }
}
