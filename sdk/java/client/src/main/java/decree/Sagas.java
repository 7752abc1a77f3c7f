package decree;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;

/** The sagas of a cluster, which runs them itself. Values are JSON text. */
public final class Sagas {
  private static final String SUBJECT = "saga";

  private final DecreeClient client;

  Sagas(DecreeClient client) {
    this.client = client;
  }

  /** Starts a saga from JSON or YAML. The name is an idempotency key: after an {@link UnknownOutcomeException}, start it again. */
  public Saga start(String name, String definition) {
    return start(name, definition, "");
  }

  /** Starts a saga from a template and its data, in which nothing is expanded. */
  public Saga start(String name, String definition, String input) {
    Deadline deadline = client.deadline();
    // One expiry for all resends, so that none outlasts the saga and runs it again.
    ObjectNode fields = named(name).put("input", input).put("expires_ns", client.cluster.newId(deadline).expires());
    Saga saga = Saga.of(client.cluster.transport.call(Route.start(SUBJECT), fields, definition, deadline));
    if (saga.state().equals("unknown")) {
      throw new UnknownOutcomeException(saga.error());
    }
    return saga;
  }

  public Saga get(String name) {
    return Saga.of(client.cluster.transport.call(Route.show(SUBJECT), named(name), client.deadline()));
  }

  /**
   * Waits until a saga has completed.
   *
   * @throws AbortedException if it was compensated
   * @throws UnknownOutcomeException if the time is up first; the saga runs on
   */
  public Saga await(String name, Duration time) {
    return Saga.of(Waiting.untilCompleted(client, SUBJECT, name, time));
  }

  /** Ends the step that waits for a signal, now or when the saga gets there. */
  public Saga signal(String name, String signal, String value) {
    return steer("signal", named(name).put("signal_name", signal), value);
  }

  /** Makes a saga compensate. That is refused once it has reached its pivot. */
  public Saga cancel(String name) {
    return steer("cancel", named(name), "");
  }

  /** Ends a back-off, so that the next try is made now. */
  public Saga retry(String name) {
    return steer("retry", named(name), "");
  }

  private Saga steer(String action, ObjectNode fields, String value) {
    return Saga.of(client.cluster.transport.call(Route.steer(SUBJECT, action), fields, value, client.deadline()));
  }

  private static ObjectNode named(String name) {
    return Json.object().put("name", Text.name(name));
  }
}
