package decree;

/** The base of the SDK's exceptions: a {@link RefusedException} or an {@link OutcomeException}. */
public abstract class DecreeException extends RuntimeException {
  private static final long serialVersionUID = 1;

  DecreeException(String message, Throwable cause) {
    super(message, cause);
  }
}
