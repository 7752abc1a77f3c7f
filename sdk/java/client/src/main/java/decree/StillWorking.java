package decree;

/** A barrier's handler asks to be called again soon. Its writes roll back. */
public final class StillWorking extends RuntimeException {
  private static final long serialVersionUID = 1;

  public StillWorking() {
    super("still working");
  }
}
