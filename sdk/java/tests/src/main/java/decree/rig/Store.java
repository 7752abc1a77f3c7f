package decree.rig;

import com.zaxxer.hikari.HikariDataSource;
import decree.Barrier;
import java.net.URI;
import java.sql.Connection;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Locale;
import javax.sql.DataSource;

/** A database of the shop, by the driver that reaches it. Both have accounts (id, balance). */
public enum Store {
  POSTGRES("orders", "postgresql"), MARIADB("billing", "mariadb"), CONNECTOR_J("billing", "mysql");

  public final String resource;
  private final String driver;

  Store(String resource, String driver) {
    this.resource = resource;
    this.driver = driver;
  }

  /** Makes a pool from ORDERS_URL or BILLING_URL. It connects on its first use. */
  public HikariDataSource pool() {
    return pool(System.getenv(resource.toUpperCase(Locale.ROOT) + "_URL"));
  }

  public HikariDataSource pool(String url) {
    URI parts = URI.create(url);
    String[] account = parts.getUserInfo().split(":", 2);
    HikariDataSource pool = new HikariDataSource();
    pool.setJdbcUrl("jdbc:" + driver + "://" + parts.getHost() + ":" + parts.getPort() + parts.getPath()
        + (this == POSTGRES ? "?sslmode=disable" : "?allowPublicKeyRetrieval=true"));
    pool.setUsername(account[0]);
    pool.setPassword(account[1]);
    pool.setMinimumIdle(0);
    return pool;
  }

  public Barrier barrier(DataSource pool) {
    return this == POSTGRES ? Barrier.postgres(pool) : Barrier.mysql(pool);
  }

  public static int update(DataSource source, String sql) throws SQLException {
    try (Connection connection = source.getConnection()) {
      return update(connection, sql);
    }
  }

  public static int update(Connection connection, String sql) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      return statement.executeUpdate(sql);
    }
  }

  /** Gives the statement that adds to an account. */
  public static String add(long id, long amount) {
    return "UPDATE accounts SET balance = balance + " + amount + " WHERE id = " + id;
  }
}
