package decree.bench;

import com.zaxxer.hikari.HikariDataSource;
import decree.DecreeClient;
import decree.DecreeTransactionManager;
import jakarta.transaction.TransactionManager;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.List;
import java.util.function.UnaryOperator;
import javax.sql.DataSource;

/** Decree, over HikariCP. */
final class DecreeBank implements Bank {
  private final DecreeTransactionManager manager =
      new DecreeTransactionManager(new DecreeClient(List.of(System.getenv("DECREE_ENDPOINTS").split(","))));
  private final List<DataSource> sources = new ArrayList<>();

  DecreeBank(int threads, UnaryOperator<DataSource> wrap) {
    for (String side : SIDES) {
      HikariDataSource pool = new HikariDataSource();
      pool.setJdbcUrl(Bank.url(side));
      pool.setMaximumPoolSize(threads);
      sources.add(manager.dataSource(side, wrap.apply(pool)));
    }
  }

  @Override
  public TransactionManager manager() {
    return manager;
  }

  @Override
  public int update(int side, String sql, long amount, int id) throws SQLException {
    try (Connection connection = sources.get(side).getConnection()) {
      return Bank.update(connection, sql, amount, id);
    }
  }
}
