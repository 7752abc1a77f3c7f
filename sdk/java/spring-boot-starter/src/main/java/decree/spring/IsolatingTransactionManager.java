package decree.spring;

import decree.DecreeTransactionManager;
import jakarta.transaction.NotSupportedException;
import jakarta.transaction.SystemException;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.jta.JtaTransactionManager;
import org.springframework.transaction.jta.JtaTransactionObject;

/** Spring's adapter for JTA, with the isolation levels that JTA has no word for. */
final class IsolatingTransactionManager extends JtaTransactionManager {
  private static final long serialVersionUID = 1;

  private final transient DecreeTransactionManager manager;

  IsolatingTransactionManager(DecreeTransactionManager manager) {
    super(manager, manager);
    this.manager = manager;
    setTransactionSynchronizationRegistry(manager);
    setAllowCustomIsolationLevels(true);
  }

  @Override
  protected void doJtaBegin(JtaTransactionObject transaction, TransactionDefinition definition) throws NotSupportedException, SystemException {
    super.doJtaBegin(transaction, definition);
    if (definition.getIsolationLevel() != TransactionDefinition.ISOLATION_DEFAULT) {
      manager.getTransaction().setIsolation(definition.getIsolationLevel());
    }
  }
}
