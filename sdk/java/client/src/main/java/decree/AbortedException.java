package decree;

import java.util.Set;

/** The request has not committed, and never will. */
public final class AbortedException extends OutcomeException {
  private static final long serialVersionUID = 1;

  AbortedException(Result result, Throwable cause) {
    super(result, cause);
  }

  /** Whether a check, or the bounds of an add, did not hold. */
  public boolean checkFailed() {
    return Set.of("check_failed", "out_of_bounds", "not_a_number", "overflow").contains(result().cause());
  }

  /** Whether other transactions were in the way, so that it is worth trying again. */
  public boolean conflict() {
    return Set.of("conflict", "stale_read").contains(result().cause());
  }
}
