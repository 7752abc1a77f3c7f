package decree;

/** A no for good, from a barrier's or an inbox's handler. Its writes roll back, and the refusal is repeated to every later call. */
public class Refusal extends RuntimeException {
  private static final long serialVersionUID = 1;

  public Refusal(String reason) {
    super(reason);
  }

  /** One that the branch's row has on record. */
  static final class Recorded extends Refusal {
    private static final long serialVersionUID = 1;

    Recorded(String reason) {
      super(reason);
    }
  }
}
