package decree;

import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.Set;

/** Waits for the end of a saga or a run. */
final class Waiting {
  /** One call of a wait, which may last for days. */
  private static final Duration CALL_TIME = Duration.ofSeconds(20);

  private Waiting() { }

  /** Returns it once it has completed, and otherwise throws an {@link OutcomeException}. */
  static JsonNode untilCompleted(DecreeClient client, String subject, String name, Duration time) {
    Deadline deadline = Deadline.in(time);
    Transport transport = client.cluster.transport;
    JsonNode latest = transport.call(Route.show(subject), Json.object().put("name", Text.name(name)), client.deadline());
    for (boolean waiting = true; waiting && !hasEnded(latest); waiting = hasEnded(latest) || deadline.pause(Transport.ROUND_PAUSE)) {
      try {
        JsonNode later = transport.call(Route.show(subject), Json.object().put("name", name).put("wait", true), deadline.atMost(CALL_TIME));
        if (!later.path("id").equals(latest.path("id"))) {
          throw new UnknownOutcomeException("the " + subject + " is past its retention, and its name is another's");
        }
        latest = later;
      } catch (RefusedException e) {
        if (e.kind() != RefusedException.Kind.UNAVAILABLE) {
          throw new UnknownOutcomeException("the " + subject + " was started, but " + e.getMessage());
        }
      }
    }
    String state = latest.get("state").asText();
    if (state.equals("compensated")) {
      String reason = "the " + subject + " was compensated: " + latest.path("reason").asText();
      throw new AbortedException(Result.of(Result.Outcome.ABORTED, "refused", reason), null);
    }
    if (!state.equals("completed")) {
      throw new UnknownOutcomeException("the " + subject + " is " + state + " at " + latest.path("step").asText());
    }
    return latest;
  }

  private static boolean hasEnded(JsonNode subject) {
    return Set.of("completed", "compensated").contains(subject.get("state").asText());
  }
}
