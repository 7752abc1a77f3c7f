package decree;

import com.fasterxml.jackson.databind.JsonNode;

/**
 * How a workflow's run stands. api/workflow.proto explains each field.
 *
 * @param state one of a saga's, or diverged
 * @param result JSON text
 * @param status JSON text
 */
public record Run(String name, String type, String state, String step, String awaitedSignal, String result, String status, String reason,
    String error) {
  static Run of(JsonNode run) {
    return new Run(run.path("name").asText(), run.path("type").asText(), run.path("state").asText(), run.path("step").asText(),
        run.path("awaited_signal").asText(), Json.text(run, "result"), Json.text(run, "status"), run.path("reason").asText(),
        run.path("error").asText());
  }
}
