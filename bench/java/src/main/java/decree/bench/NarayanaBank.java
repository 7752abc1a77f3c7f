package decree.bench;

import jakarta.transaction.TransactionManager;
import java.sql.Connection;
import java.util.function.UnaryOperator;
import javax.sql.XAConnection;
import javax.transaction.xa.XAResource;
import org.postgresql.xa.PGXADataSource;

/** Narayana with its default log, which is synced files in the working directory. Each thread keeps its connections, which no pool can beat. */
final class NarayanaBank implements Bank {
  private record Link(XAResource resource, Connection connection) { }

  private final TransactionManager manager = com.arjuna.ats.jta.TransactionManager.transactionManager();
  private final ThreadLocal<Link[]> links = ThreadLocal.withInitial(() -> new Link[SIDES.size()]);
  private final UnaryOperator<XAResource> wrap;

  NarayanaBank(UnaryOperator<XAResource> wrap) {
    this.wrap = wrap;
  }

  @Override
  public TransactionManager manager() {
    return manager;
  }

  @Override
  public int update(int side, String sql, long amount, int id) throws Exception {
    Link[] own = links.get();
    if (own[side] == null) {
      PGXADataSource source = new PGXADataSource();
      source.setUrl(Bank.url(SIDES.get(side)));
      XAConnection connection = source.getXAConnection();
      own[side] = new Link(wrap.apply(connection.getXAResource()), connection.getConnection());
    }
    if (!manager.getTransaction().enlistResource(own[side].resource)) {
      throw new IllegalStateException("the resource was not enlisted");
    }
    return Bank.update(own[side].connection, sql, amount, id);
  }
}
