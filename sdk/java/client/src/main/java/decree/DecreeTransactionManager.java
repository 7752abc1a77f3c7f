package decree;

import com.fasterxml.jackson.databind.node.ObjectNode;
import jakarta.transaction.InvalidTransactionException;
import jakarta.transaction.NotSupportedException;
import jakarta.transaction.RollbackException;
import jakarta.transaction.Status;
import jakarta.transaction.Synchronization;
import jakarta.transaction.SystemException;
import jakarta.transaction.Transaction;
import jakarta.transaction.TransactionManager;
import jakarta.transaction.TransactionSynchronizationRegistry;
import jakarta.transaction.UserTransaction;
import java.time.Duration;
import java.util.Objects;
import java.util.Optional;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;
import javax.sql.DataSource;

/**
 * A Jakarta Transactions manager whose log is the cluster's. It keeps nothing on this machine, and has no recovery to run:
 * the nodes finish every branch that it leaves prepared. It is safe for concurrent use.
 */
public final class DecreeTransactionManager implements TransactionManager, UserTransaction, TransactionSynchronizationRegistry {
  /** The time-out of a manager that is given none. */
  public static final Duration DEFAULT_TIMEOUT = Duration.ofSeconds(60);

  private final DecreeClient client;
  private final Duration defaultTimeout;
  private final ThreadLocal<DecreeTransaction> current = new ThreadLocal<>();
  private final ThreadLocal<Duration> timeouts = new ThreadLocal<>();
  private volatile boolean carries;
  private volatile UnitScope scope = new UnitScope() {
    @Override
    public <E extends Exception> void run(DecreeTransaction transaction, Unit<E> unit) throws E {
      unit.run(transaction);
    }
  };

  public DecreeTransactionManager(DecreeClient client) {
    this(client, DEFAULT_TIMEOUT);
  }

  /** Takes the transactions' default time-out, of up to 5 minutes. */
  public DecreeTransactionManager(DecreeClient client, Duration defaultTimeout) {
    this.client = Objects.requireNonNull(client, "client");
    this.defaultTimeout = DecreeClient.checkTimeout(defaultTimeout);
  }

  /** Has a plain pool's connections take part in transactions. The resource is the name under which the nodes know its database. */
  public DecreeDataSource dataSource(String resource, DataSource pool) {
    return new DecreeDataSource(this, Objects.requireNonNull(resource, "resource"), pool);
  }

  /**
   * Gives the means to call other services within a transaction. Get it before transactions begin. From then on, one that uses MySQL or
   * MariaDB commits in three rounds of the cluster's in place of one, since its branch has to be named for a transaction that others can join.
   */
  public Carrier carrier() {
    carries = true;
    return new Carrier(this);
  }

  /** Has the functions of {@link #atomic}, {@link #transaction} and {@link #join} run in a framework's scope. The Spring Boot starter sets one. */
  public void setUnitScope(UnitScope unitScope) {
    scope = Objects.requireNonNull(unitScope, "unitScope");
  }

  /**
   * Runs a function in a transaction of this process alone, and commits that.
   *
   * @throws AbortedException also for an exception that a failed statement has caused; any other passes through, after the rollback
   * @throws UnknownOutcomeException if it may have committed
   */
  public <E extends Exception> Result atomic(Unit<E> unit) throws E {
    return atomic(TransactionOptions.DEFAULT, unit);
  }

  /** Likewise. If the options' name is consumed, the function does not run, and the result is the first one, as replayed. */
  public <E extends Exception> Result atomic(TransactionOptions options, Unit<E> unit) throws E {
    checkNone();
    Optional<Result> earlier = options.name.isEmpty() ? Optional.empty() : client.cluster.consumed(options, client.deadline());
    return earlier.isPresent() ? earlier.get().orThrow(null) : own(newTransaction(options, () -> false, true), unit);
  }

  /**
   * Like {@link #atomic}, for a transaction that other services may join. It stores no response, and takes no body.
   *
   * @throws RefusedException as ALREADY_COMMITTED, if the name has
   */
  public <E extends Exception> Result transaction(TransactionOptions options, Unit<E> unit) throws E {
    checkNone();
    if (!options.fingerprint.isEmpty()) {
      throw RefusedException.invalid("only atomic takes a body");
    }
    return own(newTransaction(options, () -> true, true), transaction -> {
      transaction.work.open();
      unit.run(transaction);
    });
  }

  private <E extends Exception> Result own(DecreeTransaction transaction, Unit<E> unit) throws E {
    TransactionOptions options = transaction.work.options;
    try {
      return run(transaction, unit, () -> transaction.work.attempt().commit());
    } catch (Failure failure) {
      return outcomeOfName(options, failure).orElseThrow(() -> transaction.work.unconfirmed(failure)).orThrow(failure.getCause());
    } catch (DecreeException e) {
      throw e;
    } catch (Exception e) {
      Optional<Result> earlier = outcomeOfName(options, null);
      if (earlier.isEmpty()) {
        throw e;
      }
      return earlier.get().orThrow(null);
    }
  }

  /** Work under a name may have tripped over its own earlier commit. A failure, unless null, consumes the name if the work is at fault. */
  private Optional<Result> outcomeOfName(TransactionOptions options, Failure failure) {
    if (options.name.isEmpty()) {
      return Optional.empty();
    }
    try {
      if (failure == null || !failure.inWork()) {
        return client.cluster.consumed(options, client.deadline());
      }
      ObjectNode request = options.naming(Json.object()).put("cause", failure.kind).put("reason", failure.getMessage());
      return Optional.of(Result.of(client.cluster.transport.call(Route.ABORT, request, client.deadline())));
    } catch (DecreeException e) {
      if (e instanceof RefusedException refused && refused.kind() == RefusedException.Kind.NAME_REUSED) {
        throw e;
      }
      Log.debug("the cluster has not told a name's outcome", e);
      return Optional.empty();
    }
  }

  /**
   * Runs a function within another process's transaction, and prepares what it did. If that fails, the whole transaction aborts.
   * Synchronizations hear STATUS_UNKNOWN after a prepare, since the owner decides later.
   *
   * @param id the value of the header {@value Carrier#TRANSACTION_HEADER}
   * @return the value for the header {@value Carrier#RECEIPT_HEADER}, to be sent with a 2xx status
   * @throws AbortedException if it has failed, and the cluster has confirmed the abort
   * @throws UnknownOutcomeException if it has failed, and the cluster has not; this part never commits, but the owner may without it
   * @throws RefusedException as ALREADY_COMMITTED, if the owner has
   */
  public <E extends Exception> String join(String id, Unit<E> unit) throws E {
    checkNone();
    if (!id.matches("[!-~]{1,256}")) {
      throw RefusedException.invalid("the transaction id is not one that begin returned");
    }
    DecreeTransaction transaction = newTransaction(TransactionOptions.DEFAULT, () -> true, true);
    OpenAttempt attempt = transaction.work.join(id);
    try {
      return run(transaction, unit, () -> String.join(",", attempt.vote()));
    } catch (Failure failure) {
      boolean malformed = failure.getCause() instanceof RefusedException refused && refused.kind() == RefusedException.Kind.INVALID;
      throw malformed ? (RefusedException) failure.getCause() : attempt.outcomeAfter(failure);
    }
  }

  private <T, E extends Exception> T run(DecreeTransaction transaction, Unit<E> unit, Supplier<T> commit) throws E {
    current.set(transaction);
    try {
      scope.run(transaction, unit);
    } catch (Throwable e) {
      Failure behind = e instanceof Error ? null : transaction.work.behind(e);
      transaction.abandon(behind);
      if (behind != null) {
        throw behind;
      }
      throw e;
    }
    return transaction.complete(commit);
  }

  private DecreeTransaction newTransaction(TransactionOptions options, BooleanSupplier mayBeCarried, boolean scoped) {
    Duration timeout = options.timeout != null ? options.timeout : Objects.requireNonNullElse(timeouts.get(), defaultTimeout);
    return new DecreeTransaction(this, new Work(client, options, timeout, mayBeCarried), scoped);
  }

  private void checkNone() {
    if (current.get() != null) {
      throw new IllegalStateException("the thread has a transaction already; suspend that first");
    }
  }

  private DecreeTransaction required() {
    DecreeTransaction transaction = current.get();
    if (transaction == null) {
      throw new IllegalStateException("the thread has no transaction");
    }
    return transaction;
  }

  DecreeTransaction swap(DecreeTransaction transaction) {
    DecreeTransaction old = current.get();
    current.set(transaction);
    return old;
  }

  void leave(DecreeTransaction transaction) {
    if (current.get() == transaction) {
      current.remove();
    }
  }

  @Override
  public void begin() throws NotSupportedException {
    if (current.get() != null) {
      throw new NotSupportedException("transactions do not nest; suspend the thread's transaction first");
    }
    current.set(newTransaction(TransactionOptions.DEFAULT, () -> carries, false));
  }

  /** See {@link DecreeTransaction#commit}. */
  @Override
  public void commit() throws RollbackException, SystemException {
    required().commit();
  }

  @Override
  public void rollback() {
    required().rollback();
  }

  @Override
  public int getStatus() {
    DecreeTransaction transaction = current.get();
    return transaction == null ? Status.STATUS_NO_TRANSACTION : transaction.getStatus();
  }

  @Override
  public DecreeTransaction getTransaction() {
    return current.get();
  }

  @Override
  public DecreeTransaction suspend() {
    return swap(null);
  }

  /** Also takes one that has timed out or has completed meanwhile, so that its caller finds out by committing. */
  @Override
  public void resume(Transaction transaction) throws InvalidTransactionException {
    checkNone();
    if (transaction instanceof DecreeTransaction own && own.manager == this) {
      current.set(own);
    } else if (transaction != null) { // null is what suspend gives for no transaction
      throw new InvalidTransactionException("the transaction is not one of this manager's");
    }
  }

  @Override
  public void setTransactionTimeout(int seconds) throws SystemException {
    if (seconds < 0 || seconds > Transport.MAX_TIMEOUT.toSeconds()) {
      throw new SystemException("the time-out is " + seconds + " s; it must be from 0 to " + Transport.MAX_TIMEOUT.toSeconds());
    }
    timeouts.set(seconds == 0 ? null : Duration.ofSeconds(seconds));
  }

  @Override
  public void setRollbackOnly() {
    required().setRollbackOnly();
  }

  @Override
  public boolean getRollbackOnly() {
    int status = required().getStatus();
    return status == Status.STATUS_MARKED_ROLLBACK || status == Status.STATUS_ROLLING_BACK || status == Status.STATUS_ROLLEDBACK;
  }

  @Override
  public Object getTransactionKey() {
    DecreeTransaction transaction = current.get();
    return transaction == null ? null : transaction.work;
  }

  @Override
  public int getTransactionStatus() {
    return getStatus();
  }

  @Override
  public void putResource(Object key, Object value) {
    required().resources.put(Objects.requireNonNull(key, "key"), value);
  }

  @Override
  public Object getResource(Object key) {
    return required().resources.get(Objects.requireNonNull(key, "key"));
  }

  @Override
  public void registerInterposedSynchronization(Synchronization synchronization) {
    required().register(synchronization, true);
  }
}
