package decree;

import java.util.Objects;
import java.util.UUID;

/**
 * A row of an outbox. Events with one aggregate id are delivered in order.
 *
 * @param payload text, as a rule JSON, or empty
 */
public record Event(String id, String aggregateType, String aggregateId, String type, String payload) {
  /** Checks the limits. */
  public Event {
    Text.within("event's id", id, 1, 128);
    Text.within("event's aggregate type", aggregateType, 1, 1024);
    Text.within("event's aggregate id", aggregateId, 1, 1024);
    Text.within("event's type", type, 1, 1024);
    Text.within("event's payload", Objects.requireNonNull(payload, "payload"), 0, 1 << 20);
  }

  /** Makes one with a random id. */
  public Event(String aggregateType, String aggregateId, String type, String payload) {
    this(UUID.randomUUID().toString(), aggregateType, aggregateId, type, payload);
  }
}
