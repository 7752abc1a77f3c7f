package decree.spring;

import decree.DecreeTransaction;
import decree.DecreeTransactionManager;
import jakarta.transaction.InvalidTransactionException;
import jakarta.transaction.NotSupportedException;
import jakarta.transaction.RollbackException;
import jakarta.transaction.Status;
import jakarta.transaction.SystemException;
import jakarta.transaction.Transaction;
import jakarta.transaction.TransactionManager;

/**
 * The manager as a persistence provider sees it. If a look-up fails in a transaction that is marked for rollback, Hibernate 6
 * swallows the error and reports the row as missing (HHH-12472). So here a broken transaction is rolling back, and not just marked.
 */
record ProviderView(DecreeTransactionManager manager) implements TransactionManager {
  @Override
  public int getStatus() {
    int status = manager.getStatus();
    return status == Status.STATUS_MARKED_ROLLBACK && manager.getTransaction().isBroken() ? Status.STATUS_ROLLING_BACK : status;
  }

  @Override
  public void begin() throws NotSupportedException {
    manager.begin();
  }

  @Override
  public void commit() throws RollbackException, SystemException {
    manager.commit();
  }

  @Override
  public void rollback() {
    manager.rollback();
  }

  @Override
  public void setRollbackOnly() {
    manager.setRollbackOnly();
  }

  @Override
  public DecreeTransaction getTransaction() {
    return manager.getTransaction();
  }

  @Override
  public DecreeTransaction suspend() {
    return manager.suspend();
  }

  @Override
  public void resume(Transaction transaction) throws InvalidTransactionException {
    manager.resume(transaction);
  }

  @Override
  public void setTransactionTimeout(int seconds) throws SystemException {
    manager.setTransactionTimeout(seconds);
  }
}
