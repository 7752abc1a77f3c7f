package decree;

import java.sql.Connection;
import java.sql.SQLException;
import java.time.Duration;
import java.util.List;

/** Makes the redelivery of an event harmless. {@link Barrier#inbox} makes one, and its rows are in the barrier's table. */
public final class Inbox {
  private static final String PREFIX = "inbox:";

  /** Does an event's work on the given connection. If it throws a {@link Refusal}, its writes roll back and the event counts as handled. */
  @FunctionalInterface
  public interface Handler {
    void handle(Connection connection, Event event) throws SQLException;
  }

  private final Barrier barrier;
  private final String branch;

  Inbox(Barrier barrier, String consumer) {
    this.barrier = barrier;
    this.branch = PREFIX + Text.within("consumer's name", consumer, 1, Barrier.MAX_ID_BYTES - PREFIX.length());
  }

  /** Runs a handler and records the event's id in one transaction, unless that is on record. Acknowledge the event once this returns. */
  public void run(Event event, Handler handler) throws SQLException {
    try {
      barrier.run(new Barrier.Call(event.id(), branch, "action", "", Duration.ZERO), (connection, call) -> {
        handler.handle(connection, event);
        return null;
      });
    } catch (Refusal.Recorded e) {
      Log.debug("an event is refused", e);
    }
  }

  /** Is {@link #run} for a relay's webhook. Check the request's {@link Signatures signature} first. */
  public ServiceReply handle(ServiceRequest request, Handler handler) {
    return ServiceReply.of(() -> {
      // In these headers a plus sign stands for itself.
      List<String> values =
          ServiceRequest.EVENT_HEADERS.stream().map(name -> ServiceRequest.decode(request.header(name).replace("+", "%2B"))).toList();
      Event event = new Event(values.get(0), values.get(1), values.get(2), values.get(3), request.text());
      return () -> {
        run(event, handler);
        return "";
      };
    });
  }
}
