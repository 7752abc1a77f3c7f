package decree.spring;

import decree.DecreeTransactionManager;
import jakarta.transaction.NotSupportedException;
import jakarta.transaction.SystemException;
import java.sql.SQLException;
import org.springframework.transaction.CannotCreateTransactionException;
import org.springframework.transaction.InvalidIsolationLevelException;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.jta.JtaTransactionManager;
import org.springframework.transaction.jta.JtaTransactionObject;
import org.springframework.transaction.support.DefaultTransactionStatus;

/** Spring's adapter for JTA, with the isolation levels that JTA has no word for. */
final class IsolatingTransactionManager extends JtaTransactionManager {
  private static final long serialVersionUID = 1;
  /** The key of a mark on the transactions that Spring has begun. */
  private static final Object BEGUN_BY_SPRING = new Object();

  private final transient DecreeTransactionManager manager;

  IsolatingTransactionManager(DecreeTransactionManager manager) {
    super(manager, new ProviderView(manager));
    this.manager = manager;
    setTransactionSynchronizationRegistry(manager);
    setAllowCustomIsolationLevels(true);
  }

  @Override
  protected void doJtaBegin(JtaTransactionObject transaction, TransactionDefinition definition) throws NotSupportedException, SystemException {
    super.doJtaBegin(transaction, definition);
    manager.putResource(BEGUN_BY_SPRING, true);
    if (definition.getIsolationLevel() != TransactionDefinition.ISOLATION_DEFAULT) {
      manager.getTransaction().setIsolation(definition.getIsolationLevel());
    }
  }

  /** Spring leaves the level to the method that begins a transaction. Where none has, as in a unit, those that take part have their say. */
  @Override
  protected void prepareSynchronization(DefaultTransactionStatus status, TransactionDefinition definition) {
    int level = definition.getIsolationLevel();
    if (level != TransactionDefinition.ISOLATION_DEFAULT && status.hasTransaction() && manager.getResource(BEGUN_BY_SPRING) == null) {
      try {
        manager.getTransaction().requireIsolation(level);
      } catch (IllegalStateException e) {
        throw new InvalidIsolationLevelException(e.getMessage());
      } catch (SQLException e) {
        throw new CannotCreateTransactionException("the transaction's isolation level cannot be read", e);
      }
    }
    super.prepareSynchronization(status, definition);
  }
}
