package decree;

/** Lets a framework keep its own state for the length of a {@link Unit}, as it would for a transaction that it had begun itself. */
public interface UnitScope {
  /** Runs the unit once, on this thread, and lets its exception through. The manager ends the transaction afterwards. */
  <E extends Exception> void run(DecreeTransaction transaction, Unit<E> unit) throws E;
}
