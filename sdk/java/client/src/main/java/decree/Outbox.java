package decree;

import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.SQLException;
import java.sql.Types;

/** A table of events. A relay keeps an aggregate's in order if each transaction locks the aggregate, as by updating its row, before it emits. */
public final class Outbox {
  private final String insert;
  private final boolean postgres;

  private Outbox(boolean postgres, String table) {
    if (!table.matches("(\\w{1,63}\\.)?\\w{1,58}")) {
      throw RefusedException.invalid("the table is not [SCHEMA.]NAME, with up to 58 letters, digits and _");
    }
    this.postgres = postgres;
    this.insert = "INSERT INTO " + table.replaceAll("\\w+", postgres ? "\"$0\"" : "`$0`")
        + " (id, aggregatetype, aggregateid, type, payload) VALUES (?, ?, ?, ?, ?)";
  }

  /** Takes a table that {@code decree outbox ddl} has described, as [SCHEMA.]NAME. */
  public static Outbox postgres(String table) {
    return new Outbox(true, table);
  }

  /** Likewise, for MySQL and MariaDB. */
  public static Outbox mysql(String table) {
    return new Outbox(false, table);
  }

  /** Inserts an event, which is published if and only if the connection's transaction commits. That may be a local one. */
  public void emit(Connection connection, Event event) throws SQLException {
    String[] values = {event.id(), event.aggregateType(), event.aggregateId(), event.type(), event.payload().isEmpty() ? null : event.payload()};
    try (PreparedStatement statement = connection.prepareStatement(insert)) {
      for (int i = 0; i < values.length; i++) {
        statement.setObject(i + 1, values[i], postgres ? Types.OTHER : Types.VARCHAR); // OTHER takes the column's type: uuid, jsonb or text
      }
      statement.executeUpdate();
    }
  }
}
