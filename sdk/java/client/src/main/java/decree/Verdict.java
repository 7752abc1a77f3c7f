package decree;

import com.fasterxml.jackson.databind.JsonNode;

/** What to do with a branch. WAIT leaves a prepared one to the nodes. */
enum Verdict {
  WAIT, COMMIT, ROLL_BACK;

  static Verdict of(JsonNode answer) {
    return switch (answer.path("verdict").asText()) {
      case "commit" -> COMMIT;
      case "roll_back" -> ROLL_BACK;
      default -> WAIT;
    };
  }
}
