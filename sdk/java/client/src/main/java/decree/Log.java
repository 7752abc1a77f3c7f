package decree;

/** The SDK's logger, for failures that no caller hears of. */
final class Log {
  private static final System.Logger LOGGER = System.getLogger("decree");

  private Log() { }

  static void debug(String message, Throwable error) {
    LOGGER.log(System.Logger.Level.DEBUG, message, error);
  }

  static void warn(String message, Throwable error) {
    LOGGER.log(System.Logger.Level.WARNING, message, error);
  }
}
