package decree;

/** A request was not carried out, and has changed nothing. */
public final class RefusedException extends DecreeException {
  private static final long serialVersionUID = 1;

  /** Why a request is refused. */
  public enum Kind {
    /** It is malformed, or past a limit. */
    INVALID,
    /** No node took it. */
    UNAVAILABLE,
    /** The token is missing, unknown or too weak. */
    DENIED,
    /** The name belongs to another request. */
    NAME_REUSED,
    /** No run, saga or resource has the name. */
    NOT_FOUND,
    /** It does not fit the present state of what it is about. */
    WRONG_STATE,
    /** The snapshot is past the cluster's retention. */
    SNAPSHOT_TOO_OLD,
    /** It came after the commit of that name or transaction. */
    ALREADY_COMMITTED
  }

  private final Kind kind;

  RefusedException(Kind kind, String message) {
    super(message, null);
    this.kind = kind;
  }

  public Kind kind() {
    return kind;
  }

  static RefusedException invalid(String message) {
    return new RefusedException(Kind.INVALID, message);
  }
}
