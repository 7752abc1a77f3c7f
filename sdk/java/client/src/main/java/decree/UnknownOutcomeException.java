package decree;

/** The request may have committed, or may yet. Send it again under the same name. */
public final class UnknownOutcomeException extends OutcomeException {
  private static final long serialVersionUID = 1;

  UnknownOutcomeException(Result result, Throwable cause) {
    super(result, cause);
  }

  UnknownOutcomeException(String reason) {
    this(Result.of(Result.Outcome.UNKNOWN, "unavailable", reason), null);
  }
}
