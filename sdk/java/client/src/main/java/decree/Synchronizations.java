package decree;

import jakarta.transaction.Synchronization;
import java.util.ArrayList;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;

/** A transaction's callbacks, in the specification's order: the interposed ones are last before the completion, and first after it. */
final class Synchronizations {
  private final List<Synchronization> direct = new ArrayList<>();
  private final List<Synchronization> interposed = new ArrayList<>();
  private int directCalled;
  private int interposedCalled;

  synchronized void add(Synchronization callback, boolean isInterposed) {
    (isInterposed ? interposed : direct).add(Objects.requireNonNull(callback, "synchronization"));
  }

  /** Gives the next to call before the completion, or null. Each may register more. */
  synchronized Synchronization next() {
    if (directCalled < direct.size()) {
      return direct.get(directCalled++);
    }
    return interposedCalled < interposed.size() ? interposed.get(interposedCalled++) : null;
  }

  void afterCompletion(int status) {
    List<Synchronization> all;
    synchronized (this) {
      all = Stream.concat(interposed.stream(), direct.stream()).toList();
    }
    for (Synchronization callback : all) {
      try {
        callback.afterCompletion(status);
      } catch (RuntimeException | Error e) { // the outcome stands, and a framework would take anything thrown for a rollback
        Log.warn("a synchronization failed after its transaction had completed", e);
      }
    }
  }
}
