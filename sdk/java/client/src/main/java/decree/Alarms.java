package decree;

import java.time.Duration;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.ScheduledThreadPoolExecutor;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.TimeUnit;

/** Runs tasks later, each on a thread of its own, since they may block. No thread outlives its use by long. */
final class Alarms {
  private static final ThreadFactory DAEMONS = task -> {
    Thread thread = new Thread(task, "decree");
    thread.setDaemon(true);
    return thread;
  };
  private static final ExecutorService WORKERS = Executors.newCachedThreadPool(DAEMONS);
  private static final ScheduledThreadPoolExecutor TIMER = new ScheduledThreadPoolExecutor(1, DAEMONS);

  static {
    TIMER.setRemoveOnCancelPolicy(true);
    TIMER.setKeepAliveTime(1, TimeUnit.MINUTES);
    TIMER.allowCoreThreadTimeOut(true);
  }

  private Alarms() { }

  /** Cancelling the result does not stop a task that has begun. */
  static Future<?> after(Duration time, Runnable task) {
    return TIMER.schedule(() -> WORKERS.execute(task), time.toNanos(), TimeUnit.NANOSECONDS);
  }

  static void now(Runnable task) {
    WORKERS.execute(task);
  }
}
