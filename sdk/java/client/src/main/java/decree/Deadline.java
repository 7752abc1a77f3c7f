package decree;

import java.time.Duration;
import java.util.concurrent.TimeUnit;

/** A moment on the monotonic clock. */
record Deadline(long nanos) {
  /** A time beyond the clock's range counts as all of that, 292 years. */
  static Deadline in(Duration time) {
    return new Deadline(System.nanoTime() + Math.max(0, TimeUnit.NANOSECONDS.convert(time)));
  }

  Duration left() {
    return Duration.ofNanos(Math.max(0, nanos - System.nanoTime()));
  }

  boolean passed() {
    return nanos - System.nanoTime() <= 0;
  }

  Deadline plus(Duration time) {
    return new Deadline(nanos + time.toNanos());
  }

  /** Gives the earlier of this and a time from now. */
  Deadline atMost(Duration time) {
    return left().compareTo(time) < 0 ? this : in(time);
  }

  /** Sleeps, but not past the deadline, and tells whether to go on. An interrupt stays set. */
  boolean pause(Duration time) {
    try {
      TimeUnit.NANOSECONDS.sleep(atMost(time).left().toNanos());
      return !passed();
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
      return false;
    }
  }
}
