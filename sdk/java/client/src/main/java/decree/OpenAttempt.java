package decree;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A transaction that spans processes, as its owner or as one that has joined it. A part commits only if the owner lists its receipt. */
final class OpenAttempt implements Attempt {
  /** Outlasts an election or a change of endpoint, and still frees a dead owner's locks in seconds. */
  private static final Duration LEASE = Duration.ofSeconds(3);
  private static final Pattern LITERAL = Pattern.compile("'[\\w:-]+'(,'[\\w:-]+')?$");

  final String id;
  private final Work work;
  private final Transport transport;
  private final boolean owner;
  private boolean aborted;
  /** What the cluster has said of the whole transaction, in answer to a prepare or an abort. */
  private volatile Result.Outcome heard = Result.Outcome.UNKNOWN;

  private OpenAttempt(Work work, String id, boolean owner) {
    this.work = work;
    this.transport = work.cluster.transport;
    this.id = id;
    this.owner = owner;
  }

  static OpenAttempt joining(Work work, String id) {
    return new OpenAttempt(work, id, false);
  }

  static OpenAttempt begin(Work work) {
    long timeout = work.deadline.plus(Cluster.FINISH_TIME).atMost(Transport.MAX_TIMEOUT).left().toMillis();
    ObjectNode request = Json.object().put("name", work.options.name).put("timeout_ms", Math.max(1, timeout)).put("lease_ms", LEASE.toMillis());
    JsonNode begun = unlessEnded(work.cluster.transport.call(Route.BEGIN, request, work.forCall()));
    OpenAttempt attempt = new OpenAttempt(work, begun.get("transaction").asText(), true);
    Alarms.after(RENEW_INTERVAL, attempt::keepLease);
    return attempt;
  }

  private static JsonNode unlessEnded(JsonNode answer) {
    if (answer.hasNonNull("ended")) {
      Result.of(answer.get("ended")).orThrow(null);
      throw alreadyCommitted();
    }
    return answer;
  }

  private static RefusedException alreadyCommitted() {
    return new RefusedException(RefusedException.Kind.ALREADY_COMMITTED, "already committed");
  }

  private void keepLease() {
    if (work.phase() == Work.Phase.ENDED || work.forCall().passed()) {
      return;
    }
    try {
      if (transport.call(Route.RENEW, about(), work.forCall()).hasNonNull("ended")) {
        return; // the commit finds out
      }
    } catch (RefusedException e) {
      Log.debug("a lease was not renewed", e);
    }
    Alarms.after(RENEW_INTERVAL, this::keepLease);
  }

  private ObjectNode about() {
    return Json.object().put("transaction", id);
  }

  /** A node names the branch, so that the transaction's id stays opaque here. */
  @Override
  public BranchId nameBranch(Resource resource, String role) {
    ObjectNode request = about().put("resource", resource.name()).put("identity", resource.identity()).put("role", role);
    JsonNode enlistment = transport.call(Route.ENLIST, request, work.forCall());
    Matcher literal = LITERAL.matcher(enlistment.path("prepare").path(0).asText());
    if (!literal.find()) {
      throw new Failure("unavailable", "the node has not named a branch in " + resource.name(), null);
    }
    return new BranchId(literal.group(), enlistment.get("branch").path("number").asText());
  }

  /** Prepares this process's part, and returns all receipts. If it throws, none is known to anyone, so the part can never commit. */
  List<String> vote() {
    List<String> receipts = new ArrayList<>(work.receipts());
    List<Op> operations = work.operations();
    boolean idle = operations.isEmpty() && work.branches().isEmpty();
    if (!idle || receipts.isEmpty()) { // a receipt has to stand for something, so an idle part reads a key that nobody writes
      ObjectNode request = Op.request(idle ? List.of(Op.get(id)) : operations).put("transaction", id).put("nonce", UUID.randomUUID().toString());
      work.prepare(request);
      try {
        receipts.add(unlessEnded(transport.call(Route.PREPARE, request, work.forCall())).get("receipt").asText());
      } catch (OutcomeException e) {
        hear(e.result());
        work.heard(e.result().cause());
        throw work.fail(new Failure(e.result().cause(), e.result().reason(), null));
      }
    }
    work.decide();
    work.release(Verdict.WAIT);
    return receipts;
  }

  @Override
  public Result commit() {
    ObjectNode request = about();
    vote().forEach(request.putArray("receipts")::add);
    Result result;
    try {
      result = Result.of(transport.call(Route.COMMIT, request, work.forCall()));
    } catch (RefusedException e) { // no node has taken the receipts, and none will get them
      work.settle(Work.Fate.ROLLED_BACK);
      throw e;
    }
    if (result.outcome() == Result.Outcome.ABORTED) {
      work.settle(Work.Fate.ROLLED_BACK);
    } else if (result.outcome() == Result.Outcome.COMMITTED) {
      // Under a name, a replayed commit may be another transaction's.
      work.settle(work.options.name.isEmpty() || !result.replayed() ? Work.Fate.COMMITTED : Work.Fate.UNKNOWN);
      awaitDatabases();
    }
    return result.orThrow(null);
  }

  /** It has committed. This only lets the application read its own writes. */
  private void awaitDatabases() {
    try {
      transport.call(Route.FINISH, about(), Deadline.in(Cluster.FINISH_TIME));
    } catch (RefusedException e) {
      Log.debug("a database does not show a commit yet", e);
    }
  }

  @Override
  public synchronized void abort(Failure why) {
    if (aborted) {
      return;
    }
    aborted = true;
    ObjectNode request = about();
    if (why != null) { // "refused" consumes the transaction's name; the owner settles that itself
      String cause = why.kind.equals("refused") && !why.inWork() ? "unavailable" : why.kind;
      request.put("reason", why.getMessage()).put("cause", owner ? "cancelled" : cause);
    }
    try {
      hear(Result.of(transport.call(Route.ABORT, request, Deadline.in(Cluster.FINISH_TIME))));
    } catch (DecreeException e) {
      Log.debug("the cluster has not heard of an abort, and ends the transaction with its lease", e);
    }
  }

  private void hear(Result result) {
    if (result.outcome() != Result.Outcome.UNKNOWN) {
      heard = result.outcome();
    }
  }

  /** Tells a part that has failed, and has sent its abort, what became of the whole transaction. */
  DecreeException outcomeAfter(Failure failure) {
    return heard == Result.Outcome.COMMITTED ? alreadyCommitted() : failure.as(heard);
  }
}
