package decree;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;

/**
 * How a saga stands. api/saga.proto explains each field.
 *
 * @param state running, compensating, completed, compensated or stuck
 * @param results each step's result as JSON text, by the step's name
 */
public record Saga(String name, String id, String state, String step, String failedStep, String reason, String error, Map<String, String> results) {
  static Saga of(JsonNode saga) {
    Map<String, String> results = new LinkedHashMap<>();
    saga.path("steps").forEach(step -> results.put(step.path("name").asText(), Json.text(step, "result")));
    return new Saga(saga.path("name").asText(), saga.path("id").asText(), saga.path("state").asText(), saga.path("step").asText(),
        saga.path("failed_step").asText(), saga.path("reason").asText(), saga.path("error").asText(), Collections.unmodifiableMap(results));
  }
}
