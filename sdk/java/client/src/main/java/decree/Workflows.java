package decree;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.Map;

/** The runs of workflows, whose workers are written in Go, TypeScript or Python. Values are JSON text. */
public final class Workflows {
  private static final String SUBJECT = "workflow";

  private final DecreeClient client;

  Workflows(DecreeClient client) {
    this.client = client;
  }

  /** Starts a run. The name is an idempotency key: after an {@link UnknownOutcomeException}, start it again. */
  public Run start(String type, String name, String input) {
    return start(type, name, input, Map.of());
  }

  public Run start(String type, String name, String input, Map<String, String> labels) {
    ObjectNode fields = Json.object().put("type", type);
    ArrayNode list = fields.putArray("label");
    labels.forEach((key, value) -> {
      if (key.contains("=") || value == null) {
        throw RefusedException.invalid("a label needs a key without a =, and a value");
      }
      list.add(key + "=" + value);
    });
    return change(Route.start(SUBJECT), name, fields, input);
  }

  public Run get(String name) {
    return Run.of(client.cluster.transport.call(Route.show(SUBJECT), Json.object().put("name", Text.name(name)), client.deadline()));
  }

  /**
   * Waits for a run's result.
   *
   * @throws AbortedException if it was compensated
   * @throws UnknownOutcomeException if the time is up first; the run goes on
   */
  public String await(String name, Duration time) {
    return Json.text(Waiting.untilCompleted(client, SUBJECT, name, time), "result");
  }

  /** Sends a value, which is kept until the run asks for it. To send it once across your own retries, use {@link Op#signal} under a name. */
  public Run signal(String name, String signal, String value) {
    return change(Route.steer(SUBJECT, "signal"), name, Json.object().put("signal_name", signal), value);
  }

  /** Has a run compensate. That is refused if it has completed, or passed its point of no return. */
  public Run cancel(String name, String reason) {
    return change(Route.steer(SUBJECT, "cancel"), name, Json.object().put("reason", Text.line(reason)), "");
  }

  /** Has a stuck or diverged run go on, and ends any back-off. */
  public Run retry(String name) {
    return change(Route.steer(SUBJECT, "retry"), name, Json.object(), "");
  }

  /** The id has the client's own resends take effect once. */
  private Run change(Route route, String name, ObjectNode fields, String document) {
    Deadline deadline = client.deadline();
    fields.put("name", Text.name(name)).setAll(client.cluster.newId(deadline).json());
    return Run.of(client.cluster.transport.call(route, fields, document, deadline));
  }
}
