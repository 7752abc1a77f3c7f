package decree;

import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.Supplier;

/** What to answer a node's call with. */
public record ServiceReply(int status, Map<String, String> headers, String body) {
  private static final String TEXT = "text/plain; charset=utf-8";

  /** The answer to a call that {@link Signatures#verify} has refused. */
  public static final ServiceReply UNSIGNED = text(401, "the call is not signed with this service's key, or is too old");

  static ServiceReply text(int status, String body) {
    return new ServiceReply(status, Map.of("Content-Type", TEXT), body);
  }

  /** Reads a request, which is malformed if that is refused, and does its work. */
  static ServiceReply of(Supplier<Callable<String>> read) {
    Callable<String> work;
    try {
      work = read.get();
    } catch (RefusedException e) {
      return text(400, e.getMessage());
    }
    try {
      return new ServiceReply(200, Map.of("Content-Type", "application/json"), work.call());
    } catch (Refusal.Recorded e) {
      return new ServiceReply(409, Map.of("Content-Type", TEXT, "Decree-Refusal", "final"), e.getMessage());
    } catch (Exception e) {
      if (e instanceof InterruptedException) {
        Thread.currentThread().interrupt();
      }
      if (Failure.chain(e).stream().anyMatch(StillWorking.class::isInstance)) {
        return text(425, "still working");
      }
      if (Failure.chain(e).stream().anyMatch(Refusal.class::isInstance)) {
        return text(409, Text.messageOf(e));
      }
      Log.warn("a node's call has failed", e); // the answer has only the message
      return text(500, Text.messageOf(e));
    }
  }
}
