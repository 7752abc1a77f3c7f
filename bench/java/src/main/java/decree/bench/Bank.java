package decree.bench;

import jakarta.transaction.TransactionManager;
import java.net.URI;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.util.List;
import java.util.Locale;

/** Two PostgreSQL servers under one transaction manager. */
interface Bank {
  List<String> SIDES = List.of("left", "right");

  TransactionManager manager();

  /** Runs a statement on one side, within the thread's transaction, and counts its rows. */
  int update(int side, String sql, long amount, int id) throws Exception;

  static int update(Connection connection, String sql, long amount, int id) throws SQLException {
    try (PreparedStatement statement = connection.prepareStatement(sql)) {
      statement.setLong(1, amount);
      statement.setInt(2, id);
      statement.setLong(3, amount);
      return statement.executeUpdate();
    }
  }

  /** Gives the JDBC form of the URL in LEFT_URL or RIGHT_URL. */
  static String url(String side) {
    URI url = URI.create(System.getenv(side.toUpperCase(Locale.ROOT) + "_URL"));
    return "jdbc:postgresql://" + url.getHost() + ":" + url.getPort() + url.getPath() + "?sslmode=disable&user="
        + url.getUserInfo().replaceFirst(":", "&password=");
  }
}
