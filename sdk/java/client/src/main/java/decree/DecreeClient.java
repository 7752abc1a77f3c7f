package decree;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.List;
import java.util.Objects;
import java.util.function.Function;
import java.util.function.UnaryOperator;
import java.util.stream.Stream;
import javax.net.ssl.SSLContext;

/** A client of one cluster. It is safe for concurrent use, connects on its first call, and needs no closing. */
public final class DecreeClient {
  /** The HTTP port of {@code decree-node local}. */
  public static final String DEFAULT_ENDPOINT = "127.0.0.1:7401";
  private static final int PAGE_KEYS = 4096;

  final Cluster cluster;
  final Duration timeout;

  private DecreeClient(Cluster cluster, Duration timeout) {
    this.cluster = cluster;
    this.timeout = timeout;
  }

  /** Makes a client of a cluster without TLS. The endpoints are the nodes' HTTP ports, as HOST:PORT. */
  public DecreeClient(List<String> endpoints) {
    this(endpoints, null, "");
  }

  /** Makes a client that uses TLS unless that is null, and a token unless that is empty. */
  public DecreeClient(List<String> endpoints, SSLContext tls, String token) {
    this(new Cluster(new Transport(endpoints, tls, token)), Duration.ofSeconds(10));
  }

  /** Gives a view of this client whose calls may each take so long, up to 5 minutes. The default is 10 s. */
  public DecreeClient withTimeout(Duration time) {
    return new DecreeClient(cluster, checkTimeout(time));
  }

  static Duration checkTimeout(Duration time) {
    if (time.isNegative() || time.isZero() || time.compareTo(Transport.MAX_TIMEOUT) > 0) {
      throw RefusedException.invalid("the time-out is " + time + "; it must be above 0, and 5 minutes at most");
    }
    return time;
  }

  /** Applies operations, all or nothing. */
  public Result execute(Op... ops) {
    return send("", List.of(ops));
  }

  /** Applies operations at most once under an idempotency key. After an {@link UnknownOutcomeException}, call it again. */
  public Result execute(String name, Op... ops) {
    return send(Text.name(name), List.of(ops));
  }

  private Result send(String name, List<Op> ops) {
    Deadline deadline = deadline();
    ObjectNode request = Op.request(ops).put("name", name);
    boolean changes = !name.isEmpty() || ops.stream().anyMatch(Op::writes);
    if (changes) {
      RequestId id = cluster.newId(deadline);
      request.put("age_ns", id.born()).set("request_id", id.json());
    }
    return Result.of(cluster.transport.call(changes ? Route.EXECUTE : Route.READ, request, deadline)).orThrow(null);
  }

  /** Looks an idempotency key up. One that is unused has the outcome UNKNOWN. */
  public Result outcome(String name) {
    return Result.of(cluster.transport.call(Route.OUTCOME, Json.object().put("name", Text.name(name)), deadline()));
  }

  /** Settles an idempotency key as aborted, unless it has committed, and tells which. */
  public Result giveUp(String name, String reason) {
    return Result.of(cluster.transport.call(Route.ABORT, Json.object().put("name", Text.name(name)).put("reason", Text.line(reason)), deadline()));
  }

  /** Gives the timestamp of a state of the shards that has every transaction acknowledged so far. */
  public String takeSnapshot() {
    return cluster.transport.call(Route.SNAPSHOT, Json.object(), deadline()).get("at").asText();
  }

  /** Reads from the snapshot with a timestamp. */
  public Result readAt(String at, Op... ops) {
    ObjectNode request = Op.request(List.of(ops)).put("at", Objects.requireNonNull(at, "at"));
    Result result = Result.of(cluster.transport.call(Route.READ, request, deadline())).orThrow(null);
    if (!result.at().equals(at)) {
      throw new RefusedException(RefusedException.Kind.WRONG_STATE, "the node has not read from the snapshot; it may run the first release");
    }
    return result;
  }

  /** Reads the keys with a prefix, in byte order. Each page is a transaction of its own. */
  public Stream<Read> scan(String prefix) {
    return pages(after -> execute(Op.scan(prefix, after, PAGE_KEYS)));
  }

  /** Reads the keys with a prefix from one snapshot. */
  public Stream<Read> scanAt(String at, String prefix) {
    return pages(after -> readAt(at, Op.scan(prefix, after, PAGE_KEYS)));
  }

  private static Stream<Read> pages(Function<String, Result> page) {
    UnaryOperator<Result> following = last -> last.next().get(0).isEmpty() ? null : page.apply(last.next().get(0));
    return Stream.iterate(page.apply(""), Objects::nonNull, following).flatMap(each -> each.reads().stream());
  }

  public Sagas sagas() {
    return new Sagas(this);
  }

  public Workflows workflows() {
    return new Workflows(this);
  }

  Deadline deadline() {
    return Deadline.in(timeout);
  }
}
