package decree.spring;

import decree.DecreeTransaction;
import decree.DecreeTransactionManager;
import decree.Unit;
import decree.UnitScope;
import jakarta.transaction.Synchronization;
import java.util.List;
import org.springframework.transaction.jta.JtaAfterCompletionSynchronization;
import org.springframework.transaction.jta.JtaTransactionManager;
import org.springframework.transaction.support.TransactionSynchronization;
import org.springframework.transaction.support.TransactionSynchronizationManager;
import org.springframework.transaction.support.TransactionSynchronizationUtils;

/**
 * Runs a unit as Spring runs an outermost read-write method. Otherwise each transactional method in it would be outermost:
 * it would get a persistence context of its own, blind to the others' changes, and a read-only one would stop the request's from flushing.
 *
 * <p>The scope lasts until the transaction ends, which is on the unit's thread. Spring's own scope within another's transaction
 * ends with the function: it calls afterCommit before there is an outcome, and takes no callbacks during Hibernate's last flush.
 */
final class SpringUnitScope extends JtaTransactionManager implements UnitScope {
  private static final long serialVersionUID = 1;

  private final transient DecreeTransactionManager manager;

  SpringUnitScope(DecreeTransactionManager manager) {
    super(manager, manager);
    this.manager = manager;
  }

  @Override
  public <E extends Exception> void run(DecreeTransaction transaction, Unit<E> unit) throws E {
    SuspendedResourcesHolder callers = suspend(null); // the connections and persistence contexts of a scope around the unit
    TransactionSynchronizationManager.initSynchronization();
    TransactionSynchronizationManager.setActualTransactionActive(true);
    manager.registerInterposedSynchronization(new Synchronization() {
      @Override
      public void beforeCompletion() { }

      @Override
      public void afterCompletion(int status) {
        end(status, callers);
      }
    });
    try {
      unit.run(transaction);
      TransactionSynchronizationUtils.triggerBeforeCommit(false);
    } finally {
      TransactionSynchronizationUtils.triggerBeforeCompletion();
    }
  }

  private void end(int status, SuspendedResourcesHolder callers) {
    try {
      List<TransactionSynchronization> callbacks = TransactionSynchronizationManager.getSynchronizations();
      TransactionSynchronizationManager.clear();
      new JtaAfterCompletionSynchronization(callbacks).afterCompletion(status);
    } finally {
      resume(null, callers);
    }
  }
}
