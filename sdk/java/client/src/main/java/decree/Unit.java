package decree;

/**
 * A transaction's work. It runs once, on the caller's thread, with the transaction as that thread's.
 *
 * @param <E> what it may throw
 */
@FunctionalInterface
public interface Unit<E extends Exception> {
  void run(DecreeTransaction transaction) throws E;
}
