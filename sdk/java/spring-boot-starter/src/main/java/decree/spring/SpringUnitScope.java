package decree.spring;

import decree.DecreeTransaction;
import decree.DecreeTransactionManager;
import decree.Unit;
import decree.UnitScope;
import org.springframework.transaction.TransactionDefinition;
import org.springframework.transaction.TransactionStatus;
import org.springframework.transaction.jta.JtaTransactionManager;

/**
 * Runs a unit as Spring runs an outermost read-write method. Otherwise each transactional method in it would be outermost:
 * it would get a persistence context of its own, blind to the others' changes, and a read-only one would stop the request's from flushing.
 */
final class SpringUnitScope extends JtaTransactionManager implements UnitScope {
  private static final long serialVersionUID = 1;

  SpringUnitScope(DecreeTransactionManager manager) {
    super(manager, manager);
    setTransactionSynchronizationRegistry(manager);
    setGlobalRollbackOnParticipationFailure(false); // the manager rolls back, and a mark would hide the reason
  }

  @Override
  public <E extends Exception> void run(DecreeTransaction transaction, Unit<E> unit) throws E {
    SuspendedResourcesHolder callers = suspend(null); // the connections and persistence contexts of a scope around the unit
    try {
      TransactionStatus status = getTransaction(TransactionDefinition.withDefaults());
      try {
        unit.run(transaction);
      } catch (Throwable e) {
        rollback(status);
        throw e;
      }
      commit(status);
    } finally {
      resume(null, callers);
    }
  }
}
