package decree;

import java.util.concurrent.Future;
import java.util.function.BooleanSupplier;

/** Interrupts this thread's HTTP call at a deadline, or sooner if its node seems lost. HttpClient's own time-out ends at the headers. */
final class Watch {
  private final Thread caller = Thread.currentThread();
  private final Deadline deadline;
  private final BooleanSupplier lost;
  private Future<?> alarm;
  private boolean ended;
  private boolean fired;

  Watch(Deadline deadline, BooleanSupplier lost) {
    this.deadline = deadline;
    this.lost = lost;
    arm();
  }

  private synchronized void arm() {
    if (!ended) {
      alarm = Alarms.after(deadline.atMost(Endpoint.PROBE_INTERVAL).left(), this::check);
    }
  }

  private void check() {
    if (deadline.passed()) {
      fire();
      return;
    }
    arm(); // first, so that a slow probe does not delay the deadline
    if (lost.getAsBoolean()) {
      fire();
    }
  }

  private synchronized void fire() {
    if (!ended && !fired) {
      fired = true;
      caller.interrupt();
    }
  }

  /** Takes its interrupt back, and tells whether it had sent one. */
  synchronized boolean end() {
    if (!ended && fired) {
      Thread.interrupted();
    }
    ended = true;
    alarm.cancel(false);
    return fired;
  }
}
