package decree;

import java.util.Locale;

/** An outcome other than committed. {@link #getCause} is the driver's or the application's exception, if one led to it. */
public abstract class OutcomeException extends DecreeException {
  private static final long serialVersionUID = 1;

  private final Result result;

  OutcomeException(Result result, Throwable cause) {
    super(result.outcome().name().toLowerCase(Locale.ROOT) + ": " + result.reason(), cause);
    this.result = result;
  }

  public Result result() {
    return result;
  }

  static OutcomeException of(Result result, Throwable cause) {
    return result.outcome() == Result.Outcome.ABORTED ? new AbortedException(result, cause) : new UnknownOutcomeException(result, cause);
  }
}
