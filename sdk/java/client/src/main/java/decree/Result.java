package decree;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.List;

/**
 * A request's outcome, and what it read. One that is not committed comes in an {@link OutcomeException}.
 *
 * @param cause why it is not committed, as a word of the enum Cause in api/decree.proto
 * @param reason the cause as a sentence
 * @param operation the operation at fault, from 1, or 0
 * @param replayed an earlier send decided the outcome; under a name, the reads and the response are that send's
 * @param readsDropped a replay lacks its reads, since they were more than a name keeps
 * @param next for each scan, the key after which more follow, or empty
 * @param response what the transaction that committed has passed to {@link DecreeTransaction#respond}
 * @param at the timestamp of the commit, or of the snapshot that was read
 */
public record Result(Outcome outcome, String cause, String reason, int operation, boolean replayed, List<Read> reads, boolean readsDropped,
    List<String> next, String response, String at) implements Serializable {

  /** How a request has ended. */
  public enum Outcome { COMMITTED, ABORTED, UNKNOWN }

  static Result of(Outcome outcome, String cause, String reason) {
    return new Result(outcome, cause, reason, 0, false, List.of(), false, List.of(), "", "");
  }

  static Result of(JsonNode answer) {
    List<Read> reads = new ArrayList<>();
    for (JsonNode read : answer.path("reads")) {
      reads.add(new Read(read.path("key").asText(), read.path("found").asBoolean(), Json.bytes(read, "value"), read.path("version").asText()));
    }
    List<String> next = new ArrayList<>();
    answer.path("pages").forEach(page -> next.add(page.path("next").asText()));
    Outcome outcome = switch (answer.path("outcome").asText()) {
      case "committed" -> Outcome.COMMITTED;
      case "aborted" -> Outcome.ABORTED;
      default -> Outcome.UNKNOWN;
    };
    return new Result(outcome, answer.path("cause").asText("none"), answer.path("reason").asText(), answer.path("operation").asInt(),
        answer.path("replayed").asBoolean(), List.copyOf(reads), answer.path("reads_dropped").asBoolean(), List.copyOf(next),
        new String(Json.bytes(answer, "response"), UTF_8), answer.path("at").asText());
  }

  /** Throws unless it is a commit. An error belongs only to an outcome that this send has decided. */
  Result orThrow(Throwable error) {
    if (outcome != Outcome.COMMITTED) {
      throw OutcomeException.of(this, replayed ? null : error);
    }
    return this;
  }

  Result asReplay() {
    return new Result(outcome, cause, reason, operation, true, reads, readsDropped, next, response, at);
  }

  Result withResponse(String text) {
    return new Result(outcome, cause, reason, operation, replayed, reads, readsDropped, next, text, at);
  }
}
