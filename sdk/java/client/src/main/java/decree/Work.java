package decree;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Future;
import java.util.concurrent.locks.ReentrantLock;
import java.util.function.BooleanSupplier;

/**
 * All that one transaction has done, and how far it has got.
 *
 * <p>{@link #decide} is the point of no return. Before it, the first failure from any thread wins, and nothing has been sent that
 * could commit. After it, no failure counts, and the fate is unknown until an {@link Attempt} has heard otherwise.
 */
final class Work {
  enum Phase { ACTIVE, PREPARING, DECIDING, ENDED }

  enum Fate { ROLLED_BACK, UNKNOWN, COMMITTED }

  final Cluster cluster;
  final TransactionOptions options;
  final Deadline deadline;
  private final Duration callTime;
  private final List<Branch> branches = new CopyOnWriteArrayList<>();
  private final List<Op> operations = new ArrayList<>();
  private final List<String> receipts = new ArrayList<>();
  /** Held while a branch starts or the attempt changes, which take calls to other machines. */
  private final ReentrantLock enlisting = new ReentrantLock();
  private final Future<?> alarm;
  private final BooleanSupplier mayBeCarried;
  private volatile Attempt attempt;
  private volatile Phase phase = Phase.ACTIVE;
  private volatile Fate fate = Fate.ROLLED_BACK;
  private volatile Failure failure;
  private volatile boolean broken;
  private volatile boolean suspect;
  private volatile boolean joined;
  private volatile String isolation = "";
  private volatile String response = "";
  private int calls;

  Work(DecreeClient client, TransactionOptions options, Duration timeout, BooleanSupplier mayBeCarried) {
    this.cluster = client.cluster;
    this.options = options;
    this.deadline = Deadline.in(timeout);
    this.callTime = client.timeout;
    this.mayBeCarried = mayBeCarried;
    this.attempt = new OneRoundAttempt(this);
    this.alarm = Alarms.after(timeout, this::expire);
  }

  Attempt attempt() {
    return attempt;
  }

  Phase phase() {
    return phase;
  }

  Fate fate() {
    return fate;
  }

  Failure failure() {
    return failure;
  }

  List<Branch> branches() {
    return branches;
  }

  synchronized List<Op> operations() {
    return List.copyOf(operations);
  }

  synchronized List<String> receipts() {
    return List.copyOf(receipts);
  }

  String response() {
    return response;
  }

  /** Bounds a call to the cluster. That for the outcome may end a little after the work's deadline. */
  Deadline forCall() {
    return deadline.plus(Cluster.FINISH_TIME).atMost(callTime);
  }

  /** Dooms the transaction, unless it is past the point of no return, and returns the first reason. */
  synchronized Failure fail(Failure why) {
    if (failure == null && phase.compareTo(Phase.DECIDING) < 0) {
      failure = why;
    }
    return failure == null ? why : failure;
  }

  /** Dooms it for a reason that a call of JDBC reports. */
  Failure failSql(Failure why) {
    broken = true;
    return fail(why);
  }

  boolean isBroken() {
    return broken;
  }

  synchronized void checkActive() {
    if (phase != Phase.ACTIVE) {
      throw new IllegalStateException("the transaction is no longer active");
    }
  }

  synchronized void apply(List<Op> ops) {
    checkActive();
    operations.addAll(ops);
  }

  synchronized void respond(String text) {
    checkActive();
    response = text;
  }

  synchronized void setIsolation(String level) {
    checkActive();
    if (!branches.isEmpty()) {
      throw new IllegalStateException("the isolation has to be set before the transaction's first connection");
    }
    isolation = level;
  }

  /** Takes a level only if all of the work then runs at it. The code is the level's in JDBC. */
  void requireIsolation(String level, int code) throws SQLException {
    enlisting.lock();
    try {
      checkActive();
      if (isolation.isEmpty()) {
        for (Branch branch : branches) {
          if (branch.handle().getTransactionIsolation() != code) {
            throw new IllegalStateException("the transaction cannot run at " + level + ": it has another level in " + branch.source.resource);
          }
        }
        isolation = level;
      } else if (!isolation.equals(level)) {
        throw new IllegalStateException("the transaction cannot run at " + level + ": it is set to " + isolation);
      }
    } finally {
      enlisting.unlock();
    }
  }

  /** Counts a call to a service, whose receipts must come before the commit. */
  synchronized void callBegun() {
    checkActive();
    calls++;
  }

  synchronized void callEnded(List<String> gathered) {
    calls--;
    receipts.addAll(gathered);
  }

  OpenAttempt join(String transaction) {
    OpenAttempt open = OpenAttempt.joining(this, transaction);
    joined = true;
    attempt = open;
    return open;
  }

  /** Reports a failure without the cluster's word. Under a name, or in another's transaction, only the cluster can say that it has aborted. */
  OutcomeException unconfirmed(Failure why) {
    return why.as(options.name.isEmpty() && !joined ? Result.Outcome.ABORTED : Result.Outcome.UNKNOWN);
  }

  /** Makes the transaction known to the cluster, so that other processes can join it, and returns its id. */
  String open() {
    enlisting.lock();
    try {
      checkActive();
      if (attempt instanceof OneRoundAttempt oneRound) {
        if (!mayBeCarried.getAsBoolean()) {
          throw new IllegalStateException("the work of atomic() cannot cross into another service; use transaction()");
        }
        if (oneRound.isUsed()) {
          throw new IllegalStateException("this transaction has a MySQL branch that was named for a commit in one round, and so cannot cross "
              + "into another service; get the Carrier before transactions begin");
        }
        adopt(OpenAttempt.begin(this));
      }
      return ((OpenAttempt) attempt).id;
    } finally {
      enlisting.unlock();
    }
  }

  /** If another thread has ended the work meanwhile, nobody renews the lease, and that ends. */
  private synchronized void adopt(OpenAttempt open) {
    checkActive();
    attempt = open;
  }

  BranchId nameBranch(Resource resource, String role) {
    return attempt.nameBranch(resource, role);
  }

  Connection connect(DecreeDataSource source) throws SQLException {
    enlisting.lock();
    try {
      for (Branch branch : branches) {
        if (branch.source == source && !branch.session.isSealed()) {
          return branch.handle();
        }
      }
      checkSound();
      return enlist(source);
    } catch (Failure e) {
      throw failSql(e).asSqlException();
    } catch (DecreeException e) {
      throw failSql(new Failure("unavailable", e.getMessage(), e)).asSqlException();
    } catch (SQLException e) {
      failSql(new Failure("unavailable", "cannot start a branch in " + source.resource + ": " + Text.messageOf(e), e));
      throw e;
    } catch (RuntimeException | Error e) {
      failSql(new Failure("unavailable", "cannot start a branch in " + source.resource + ": " + Text.messageOf(e), e));
      throw e;
    } finally {
      enlisting.unlock();
    }
  }

  private synchronized void checkSound() throws SQLException {
    if (failure != null) {
      throw failure;
    }
    if (phase != Phase.ACTIVE) {
      throw new SQLException("the transaction is no longer active", "25000");
    }
  }

  private Connection enlist(DecreeDataSource source) throws SQLException {
    Connection connection = source.pool.getConnection();
    Branch branch;
    try {
      if (connection.isWrapperFor(JdbcProxy.Guarded.class)) { // the pool only routes to another of Decree's data sources
        return connection;
      }
      Resource resource = cluster.resource(source.resource, deadline.atMost(callTime));
      // A MySQL branch gets its id at the start, and that id names the attempt. PostgreSQL's can wait for the prepare.
      if (!resource.postgres() && mayBeCarried.getAsBoolean() && !(attempt instanceof OneRoundAttempt oneRound && oneRound.isUsed())) {
        open();
      }
      Session session = new Session(connection, resource.postgres(), deadline);
      branch = resource.postgres() ? new PostgresBranch(this, source, resource, session) : new MySqlBranch(this, source, resource, session);
    } catch (SQLException | RuntimeException e) {
      connection.close();
      throw e;
    }
    boolean begun = false;
    try {
      branch.session.locked(() -> {
        add(branch);
        branch.begin(isolation);
        return null;
      });
      begun = true;
    } finally {
      if (!begun) { // nobody may get a connection on which no branch has started
        branch.end(Verdict.ROLL_BACK, false);
      }
    }
    return branch.handle();
  }

  private synchronized void add(Branch branch) throws SQLException {
    checkSound();
    branches.add(branch);
  }

  /** Frees the locks at the deadline, wherever the owner's thread is. */
  private void expire() {
    Failure why = new Failure("timed_out", whereItWaits(), null);
    boolean active;
    synchronized (this) {
      if (phase.compareTo(Phase.DECIDING) >= 0) {
        return;
      }
      // The failure comes before any cancel: PostgreSQL answers a prepare that is cancelled in its wait for a standby as done.
      failSql(why);
      active = phase == Phase.ACTIVE;
    }
    for (Branch branch : branches) {
      branch.session.stop(why.getMessage());
      if (active) { // otherwise the owner is preparing, and rolls back as soon as that fails
        Alarms.now(() -> branch.end(Verdict.ROLL_BACK, true));
      }
    }
    if (active) {
      attempt.abort(why);
    }
  }

  private String whereItWaits() {
    List<String> busy = branches.stream().filter(branch -> branch.session.isBusy()).map(branch -> branch.source.resource).toList();
    List<String> others = branches.stream().map(branch -> branch.source.resource).filter(name -> !busy.contains(name)).toList();
    String where = busy.isEmpty() ? "the transaction timed out" : "the transaction timed out in " + String.join(", ", busy);
    return busy.isEmpty() || others.isEmpty() ? where : where + " while holding locks in " + String.join(", ", others)
        + "; if another transaction locks the same rows in the opposite order, this is a deadlock that neither database can see";
  }

  /** Gives the failure that lies behind an application's exception, or null if that is the application's own. */
  Failure behind(Throwable exception) {
    List<Throwable> chain = Failure.chain(exception);
    Failure known = failure;
    if (known != null && (!known.kind.equals("cancelled") || known.isToldBy(exception)
        || known.getCause() != null && chain.contains(known.getCause()))) {
      return known.kind.equals("timed_out") ? new Failure(known.kind, known.getMessage(), exception) : known;
    }
    for (Branch branch : branches) {
      SQLException error = branch.session.errors.behind(exception);
      if (error != null) {
        return Failure.of(branch.source.resource, error);
      }
    }
    return null;
  }

  /** Ends the application's part, and throws a Failure unless all of it is sound. */
  void seal() {
    synchronized (this) {
      phase = Phase.PREPARING;
      if (calls > 0) {
        fail(new Failure("cancelled", "a call to a service has not been answered", null));
      }
      if (failure != null) {
        throw failure;
      }
    }
    branches.forEach(branch -> branch.session.seal());
    each(branch -> {
      SQLException standing = branch.session.errors.standing();
      if (standing != null) {
        throw standing;
      }
      branch.wrapUp();
    });
  }

  /** Prepares the branches, and adds their votes to a request. */
  void prepare(ObjectNode request) {
    each(Branch::prepare);
    ArrayNode votes = request.putArray("branches");
    branches.forEach(branch -> votes.add(branch.vote));
  }

  private interface Step {
    void on(Branch branch) throws SQLException;
  }

  private void each(Step step) {
    for (Branch branch : branches) {
      try {
        branch.session.locked(() -> {
          step.on(branch);
          return null;
        });
      } catch (SQLException e) {
        throw fail(branch.blame(e));
      }
    }
  }

  /** Passes the point of no return, or throws the Failure that came first. */
  synchronized void decide() {
    if (deadline.passed()) { // the alarm may be late
      fail(new Failure("timed_out", "the transaction timed out", null));
    }
    if (failure != null) {
      throw failure;
    }
    phase = Phase.DECIDING;
    fate = Fate.UNKNOWN;
  }

  void settle(Fate known) {
    fate = known;
  }

  /** Takes the cause of the cluster's answer. */
  void heard(String cause) {
    suspect = cause.equals("unavailable");
    if (cause.equals("wrong_resource")) {
      cluster.forgetResources();
    }
  }

  /** Gives each branch a verdict, and its connection back. Only a branch's first counts. */
  void release(Verdict verdict) {
    branches.forEach(branch -> branch.end(verdict, !suspect));
  }

  /** Ends it by its fate. Once the votes may have arrived, only the cluster can roll the branches back. */
  void end(Failure why) {
    synchronized (this) {
      if (why != null) {
        fail(why);
      }
      phase = Phase.ENDED;
    }
    alarm.cancel(false);
    if (fate == Fate.ROLLED_BACK) {
      branches.forEach(branch -> branch.session.stop("the transaction has rolled back"));
      release(Verdict.ROLL_BACK);
      attempt.abort(failure);
    } else {
      release(Verdict.WAIT);
    }
  }
}
