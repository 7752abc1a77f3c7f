package decree;

/**
 * A route of the HTTP API.
 *
 * @param mark a field that every answer of a node's has, and a proxy's page has not, or empty
 * @param changes a call that gets no answer may have taken effect
 * @param timed it takes timeout_ms
 */
record Route(String path, Form form, String mark, boolean changes, boolean timed) {
  /** Where a call's fields go: into the body, into the query, or into the query beside a body of the user's. */
  enum Form { BODY, QUERY, DOCUMENT }

  static final Route CLOCK = new Route("clock", Form.QUERY, "cluster", false, false);
  static final Route READ = new Route("txn", Form.BODY, "outcome", false, true);
  static final Route EXECUTE = new Route("txn", Form.BODY, "outcome", true, true);
  static final Route OUTCOME = new Route("outcome", Form.QUERY, "outcome", false, false);
  static final Route SNAPSHOT = new Route("snapshot", Form.BODY, "at", false, true);
  static final Route RESOURCE = new Route("resource", Form.QUERY, "identity", false, false);
  static final Route BEGIN = new Route("begin", Form.BODY, "transaction", false, false);
  static final Route ENLIST = new Route("enlist", Form.BODY, "branch", false, false);
  static final Route PREPARE = new Route("prepare", Form.BODY, "receipt", true, true);
  static final Route RENEW = new Route("renew", Form.BODY, "", false, false);
  static final Route COMMIT = new Route("commit", Form.BODY, "outcome", true, false);
  static final Route ABORT = new Route("abort", Form.BODY, "outcome", true, false);
  static final Route FINISH = new Route("finish", Form.BODY, "", false, false);

  /** The start of a saga or a run. */
  static Route start(String subject) {
    return new Route(subject + "/start", Form.DOCUMENT, "state", true, true);
  }

  static Route show(String subject) {
    return new Route(subject + "/show", Form.QUERY, "state", false, true);
  }

  static Route steer(String subject, String action) {
    return new Route(subject + "/" + action, Form.DOCUMENT, "state", true, false);
  }
}
