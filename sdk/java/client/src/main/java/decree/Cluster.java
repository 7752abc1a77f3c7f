package decree;

import java.time.Duration;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.ConcurrentHashMap;

/** What the parts of one client share: the way to the nodes, and what they have told it. */
final class Cluster {
  /** Bounds the cleaning up that follows an outcome or a deadline. */
  static final Duration FINISH_TIME = Duration.ofSeconds(3);
  /** Keeps an estimate's drift well within the margin of a request id. */
  private static final Duration CLOCK_LIFE = Duration.ofSeconds(5);

  private record Reading(long told, long monotonic, long wallMillis) { }

  final Transport transport;
  private final Map<String, Resource> resources = new ConcurrentHashMap<>();
  private volatile Reading reading;

  Cluster(Transport transport) {
    this.transport = transport;
  }

  RequestId newId(Deadline deadline) {
    return newId(deadline, deadline);
  }

  /** Makes an id that outlasts one deadline, and asks for the time within another. */
  RequestId newId(Deadline lasts, Deadline deadline) {
    Reading last = reading;
    // The wall clock also counts the time that this machine was asleep.
    if (last == null || System.nanoTime() - last.monotonic > CLOCK_LIFE.toNanos()
        || System.currentTimeMillis() - last.wallMillis > CLOCK_LIFE.toMillis()) {
      long told = transport.call(Route.CLOCK, Json.object(), deadline).path("now_ns").asLong();
      last = new Reading(told, System.nanoTime(), System.currentTimeMillis());
      reading = last;
    }
    return RequestId.of(last.told + System.nanoTime() - last.monotonic, lasts);
  }

  Resource resource(String name, Deadline deadline) {
    Resource known = resources.get(name);
    return known == null ? freshResource(name, deadline) : known;
  }

  Resource freshResource(String name, Deadline deadline) {
    try {
      Resource resource = Resource.of(transport.call(Route.RESOURCE, Json.object().put("name", name), deadline));
      resources.put(name, resource);
      return resource;
    } catch (RefusedException e) {
      throw new Failure(e.kind() == RefusedException.Kind.NOT_FOUND ? "wrong_resource" : "unavailable", e.getMessage(), e);
    }
  }

  void forgetResources() {
    resources.clear();
  }

  /** Gives a name's outcome as a later request hears it, if it has one. */
  Optional<Result> consumed(TransactionOptions options, Deadline deadline) {
    Result result = Result.of(transport.call(Route.OUTCOME, options.naming(Json.object()), deadline));
    return result.outcome() == Result.Outcome.UNKNOWN ? Optional.empty() : Optional.of(result.asReplay());
  }
}
