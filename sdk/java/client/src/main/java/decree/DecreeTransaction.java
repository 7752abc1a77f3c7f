package decree;

import jakarta.transaction.RollbackException;
import jakarta.transaction.Status;
import jakarta.transaction.Synchronization;
import jakarta.transaction.SystemException;
import jakarta.transaction.Transaction;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Supplier;
import javax.transaction.xa.XAResource;

/** A transaction of a {@link DecreeTransactionManager}. Beside SQL it may hold operations on the shards, and the work of other services. */
public final class DecreeTransaction implements Transaction {
  private static final int MAX_RESPONSE_BYTES = 64 << 10;
  private static final Map<Integer, String> ISOLATIONS = Map.of(
      Connection.TRANSACTION_READ_UNCOMMITTED, "READ UNCOMMITTED", Connection.TRANSACTION_READ_COMMITTED, "READ COMMITTED",
      Connection.TRANSACTION_REPEATABLE_READ, "REPEATABLE READ", Connection.TRANSACTION_SERIALIZABLE, "SERIALIZABLE");

  final DecreeTransactionManager manager;
  final Work work;
  /** Those of the registry. */
  final Map<Object, Object> resources = Collections.synchronizedMap(new HashMap<>());
  /** It ends with a function, and not by a call of the application's. */
  private final boolean scoped;
  private final Synchronizations synchronizations = new Synchronizations();
  /** The one thread that commits it or rolls it back. */
  private final AtomicReference<Thread> completer = new AtomicReference<>();

  DecreeTransaction(DecreeTransactionManager manager, Work work, boolean scoped) {
    this.manager = manager;
    this.work = work;
    this.scoped = scoped;
  }

  /** Adds operations on the shards, which run at the commit. */
  public void apply(Op... ops) {
    work.apply(List.of(ops));
  }

  /** Sets the result's response. An {@code atomic} with a name stores it, and gives it to every replay. */
  public void respond(String response) {
    work.respond(Text.within("response", Objects.requireNonNull(response, "response"), 0, MAX_RESPONSE_BYTES));
  }

  /** Sets the level of every branch to one of {@link Connection}'s, before the first connection. */
  public void setIsolation(int level) {
    work.setIsolation(isolationOf(level));
  }

  /**
   * Likewise, for code that takes part in a transaction which may have connected already.
   *
   * @throws IllegalStateException if another level has been set, or a branch runs at one
   * @throws SQLException if a branch cannot tell its level
   */
  public void requireIsolation(int level) throws SQLException {
    work.requireIsolation(isolationOf(level), level);
  }

  private static String isolationOf(int level) {
    if (!ISOLATIONS.containsKey(level)) {
      throw RefusedException.invalid(level + " is no isolation level");
    }
    return ISOLATIONS.get(level);
  }

  /**
   * Commits.
   *
   * @throws RollbackException only if nothing has committed, or ever will
   * @throws SystemException if the outcome is unknown; its cause is an {@link UnknownOutcomeException}
   */
  @Override
  public void commit() throws RollbackException, SystemException {
    checkDemarcated();
    if (!completer.compareAndSet(null, Thread.currentThread())) {
      leaveUnlessInCallback();
      if (getStatus() == Status.STATUS_ROLLEDBACK) {
        throw rolledBack("it was rolled back before", null);
      }
      throw new IllegalStateException("the transaction has completed, or is completing");
    }
    try {
      complete(() -> work.attempt().commit());
    } catch (RuntimeException e) {
      if (work.fate() == Work.Fate.ROLLED_BACK) {
        throw rolledBack(Text.messageOf(e), e instanceof Failure failure ? failure.as(Result.Outcome.ABORTED) : e);
      }
      if (work.fate() == Work.Fate.UNKNOWN) {
        SystemException unknown = new SystemException("the transaction may have committed, or may yet: " + Text.messageOf(e));
        unknown.initCause(e);
        throw unknown;
      }
      Log.warn("a transaction has committed, and its cleaning up failed", e);
    }
  }

  private static RollbackException rolledBack(String why, Throwable cause) {
    RollbackException exception = new RollbackException("the transaction has rolled back: " + why);
    exception.initCause(cause);
    return exception;
  }

  @Override
  public void rollback() {
    if (scoped) {
      doom("the application has rolled back");
    }
    checkDemarcated();
    if (completer.compareAndSet(null, Thread.currentThread())) {
      abandon(null);
      return;
    }
    leaveUnlessInCallback();
    if (getStatus() != Status.STATUS_ROLLEDBACK) { // to return would say that it has rolled back
      doom("the application has rolled back");
      throw new IllegalStateException("the transaction has completed, or is completing");
    }
  }

  private void checkDemarcated() {
    if (scoped) {
      throw new SecurityException("this transaction ends with the function that has it");
    }
  }

  /** A thread that kept another's transaction could never begin one again. */
  private void leaveUnlessInCallback() {
    if (work.phase() == Work.Phase.ENDED || completer.get() != Thread.currentThread()) {
      manager.leave(this);
    }
  }

  /** Runs the callbacks around a way to commit. Whatever that throws, the work ends by its fate. */
  <T> T complete(Supplier<T> commit) {
    Failure why = null;
    try {
      beforeCompletion();
      work.seal();
      return commit.get();
    } catch (Failure e) {
      why = e;
      throw e;
    } catch (RuntimeException | Error e) {
      if (work.fate() == Work.Fate.ROLLED_BACK || e instanceof OutcomeException) {
        throw e;
      }
      // Callers take any other exception for a rollback.
      throw new UnknownOutcomeException(Result.of(Result.Outcome.UNKNOWN, "none", Text.messageOf(e)), e);
    } finally {
      abandon(why);
    }
  }

  /** The callbacks run within this transaction, also if the thread has another. */
  private void beforeCompletion() {
    DecreeTransaction own = manager.swap(this);
    try {
      for (Synchronization next = synchronizations.next(); next != null && work.failure() == null; next = synchronizations.next()) {
        next.beforeCompletion();
      }
    } catch (RuntimeException e) {
      // A persistence provider marks the transaction before it throws, and the mark does not say why.
      Failure why =
          Objects.requireNonNullElseGet(work.behind(e), () -> new Failure("cancelled", "a synchronization failed: " + Text.messageOf(e), e));
      work.fail(why);
      throw why;
    } finally {
      manager.swap(own);
    }
  }

  /** Ends the work, which rolls it back unless it has passed the point of no return. */
  void abandon(Failure why) {
    try {
      work.end(why);
    } finally {
      manager.leave(this);
      synchronizations.afterCompletion(getStatus());
    }
  }

  @Override
  public int getStatus() {
    Work.Phase phase = work.phase();
    boolean doomed = work.failure() != null;
    return switch (phase) {
      case ACTIVE -> doomed ? Status.STATUS_MARKED_ROLLBACK : Status.STATUS_ACTIVE;
      case PREPARING -> doomed ? Status.STATUS_ROLLING_BACK : Status.STATUS_PREPARING;
      case DECIDING -> Status.STATUS_PREPARED;
      case ENDED -> switch (work.fate()) {
        case COMMITTED -> Status.STATUS_COMMITTED;
        case ROLLED_BACK -> Status.STATUS_ROLLEDBACK;
        case UNKNOWN -> Status.STATUS_UNKNOWN;
      };
    };
  }

  /** Tells whether it has timed out, or has been refused a connection or a statement. It can then only roll back. */
  public boolean isBroken() {
    return work.isBroken() && work.failure() != null;
  }

  @Override
  public void setRollbackOnly() {
    doom("it was marked for rollback only");
    if (work.failure() == null && getStatus() != Status.STATUS_ROLLEDBACK) {
      throw new IllegalStateException("the transaction is past the point at which it could roll back");
    }
  }

  private void doom(String why) {
    work.fail(new Failure("cancelled", why, null));
  }

  @Override
  public void registerSynchronization(Synchronization synchronization) throws RollbackException {
    checkNotDoomed();
    register(synchronization, false);
  }

  void register(Synchronization synchronization, boolean interposed) {
    synchronized (work) { // so that it cannot slip in behind the last callback
      work.checkActive();
      synchronizations.add(synchronization, interposed);
    }
  }

  private void checkNotDoomed() throws RollbackException {
    work.checkActive();
    Failure failure = work.failure();
    if (failure != null) {
      throw rolledBack(failure.getMessage(), failure.as(Result.Outcome.ABORTED));
    }
  }

  /**
   * Refuses every XAResource, and marks the transaction for rollback. The nodes could not recover it, and there is no other log.
   * Databases take part through {@link DecreeTransactionManager#dataSource}.
   */
  @Override
  public boolean enlistResource(XAResource resource) throws RollbackException, SystemException {
    checkNotDoomed();
    String why = "the nodes cannot recover a branch of " + resource.getClass().getName() + ", so a crash would leave it prepared; for PostgreSQL, "
        + "MySQL or MariaDB, pass a plain pool to DecreeTransactionManager.dataSource; for a message broker, use the outbox";
    work.fail(new Failure("wrong_resource", why, null));
    throw new SystemException(why);
  }

  /** Returns false, since no XAResource is ever enlisted. */
  @Override
  public boolean delistResource(XAResource resource, int flag) {
    work.checkActive();
    return false;
  }
}
