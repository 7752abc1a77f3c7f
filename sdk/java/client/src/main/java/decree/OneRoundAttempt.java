package decree;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;
import java.util.concurrent.Future;
import java.util.concurrent.ThreadLocalRandom;
import java.util.regex.Pattern;

/** Commits one process's work. The cluster first hears of it with the votes, and logs those in one round. */
final class OneRoundAttempt implements Attempt {
  /** Leaves time to log a lease within the second that recovery waits for a prepared branch's vote. */
  private static final Duration LEASE_AFTER = Duration.ofMillis(400);
  /** The states with which a database says that a COMMIT has rolled back. */
  private static final Pattern ROLLED_BACK = Pattern.compile("23|40(?!003)|P0|XA1");

  private final Work work;
  private volatile RequestId id;
  private volatile boolean voting;

  OneRoundAttempt(Work work) {
    this.work = work;
  }

  boolean isUsed() {
    return id != null;
  }

  private RequestId id() {
    if (id == null) {
      id = work.cluster.newId(work.deadline, work.forCall());
    }
    return id;
  }

  @Override
  public BranchId nameBranch(Resource resource, String role) {
    long number = ThreadLocalRandom.current().nextLong();
    String gtrid = "decree1:" + work.cluster.transport.cluster(work.forCall()) + ":" + id().attempt();
    String bqual = resource.name() + ":" + Long.toHexString(number);
    return new BranchId("'" + gtrid + (resource.postgres() ? ":" : "','") + bqual + "'", Long.toUnsignedString(number));
  }

  @Override
  public Result commit() {
    List<Op> operations = work.operations();
    String name = work.options.name;
    if (name.isEmpty() && operations.isEmpty() && work.branches().size() <= 1) {
      return commitAlone();
    }
    boolean idle = operations.isEmpty() && work.branches().isEmpty(); // the name has to be consumed, and a request cannot be empty
    ObjectNode request = work.options.naming(Op.request(idle ? List.of(Op.get(name)) : operations));
    // As optimistic, it is known by its fingerprint, and not by operations that the application may choose anew.
    request.put("optimistic", true).put("own_operations", request.get("operations").size()).put("omit_reads", idle)
        .put("age_ns", id().born()).set("request_id", id().json());
    if (!name.isEmpty()) {
      request.put("response", work.response());
    }
    prepare(request);
    work.decide();
    JsonNode answer;
    try {
      answer = work.cluster.transport.call(Route.EXECUTE, request, work.forCall());
    } catch (RefusedException e) { // no node has taken the votes, and none will get them
      work.settle(Work.Fate.ROLLED_BACK);
      throw e;
    }
    Result result = Result.of(answer);
    Verdict verdict = Verdict.of(answer);
    // Under a name, a replayed commit may be another transaction's. Only a verdict tells.
    boolean ours = result.outcome() == Result.Outcome.COMMITTED && (name.isEmpty() || !result.replayed());
    if (verdict == Verdict.COMMIT || verdict == Verdict.WAIT && ours) {
      work.settle(Work.Fate.COMMITTED);
    } else if (verdict == Verdict.ROLL_BACK || result.outcome() == Result.Outcome.ABORTED) {
      work.settle(Work.Fate.ROLLED_BACK);
    }
    work.heard(result.cause());
    work.release(verdict);
    return (ours ? result.withResponse(work.response()) : result).orThrow(null);
  }

  /** A slow branch must not get the prepared ones taken for orphans. The lease lasts until the votes are in. */
  private void prepare(ObjectNode request) {
    voting = true;
    Future<?> slow = Alarms.after(LEASE_AFTER, this::keepLease);
    try {
      work.prepare(request);
    } finally {
      voting = false;
      slow.cancel(false);
    }
  }

  private void keepLease() {
    for (boolean wanted = voting; wanted; wanted = work.deadline.pause(RENEW_INTERVAL) && voting) {
      try {
        if (work.cluster.transport.call(Route.RENEW, Json.object().set("request_id", id.json()), work.forCall()).hasNonNull("ended")) {
          return; // the commit finds out
        }
      } catch (RefusedException e) {
        Log.debug("a lease was not renewed", e);
      }
    }
  }

  /** One branch commits in one phase, without the cluster. Without the database's word, the outcome is unknown. */
  private Result commitAlone() {
    work.decide();
    for (Branch branch : work.branches()) {
      try {
        branch.commitAlone();
      } catch (SQLException e) {
        boolean rolledBack = ROLLED_BACK.matcher(String.valueOf(e.getSQLState())).lookingAt();
        if (rolledBack) {
          work.settle(Work.Fate.ROLLED_BACK);
        }
        throw branch.blame(e).as(rolledBack ? Result.Outcome.ABORTED : Result.Outcome.UNKNOWN);
      }
    }
    work.settle(Work.Fate.COMMITTED);
    return Result.of(Result.Outcome.COMMITTED, "none", "").withResponse(work.response());
  }

  @Override
  public void abort(Failure why) {
    // The cluster has no record of it.
  }
}
