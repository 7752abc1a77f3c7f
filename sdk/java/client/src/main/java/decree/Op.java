package decree;

import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.util.List;
import java.util.Objects;

/** One operation on the shards. docs/cli.md describes each. */
public final class Op {
  private final String kind;
  private final ObjectNode fields;

  private Op(String kind, ObjectNode fields) {
    this.kind = kind;
    this.fields = fields;
  }

  private static ObjectNode key(String key) {
    return Json.object().put("key", Objects.requireNonNull(key, "key"));
  }

  public static Op get(String key) {
    return new Op("get", key(key));
  }

  /** Reads the first page of the keys with a prefix. */
  public static Op scan(String prefix) {
    return scan(prefix, "", 0);
  }

  /** Reads the page that starts behind a key. A limit of 0 leaves only that in bytes. */
  public static Op scan(String prefix, String after, int limit) {
    return new Op("scan", Json.object().put("prefix", Objects.requireNonNull(prefix, "prefix")).put("after", after).put("limit", limit));
  }

  public static Op put(String key, String value) {
    return new Op("put", key(key).put("value", Objects.requireNonNull(value, "value")));
  }

  public static Op put(String key, byte[] value) {
    return new Op("put", key(key).put("binary_value", value.clone()));
  }

  public static Op delete(String key) {
    return new Op("delete", key(key));
  }

  /** Changes a long that is stored as decimal text. A missing key counts as 0. */
  public static Op add(String key, long delta) {
    return new Op("add", key(key).put("delta", delta));
  }

  /** Aborts if this add's result would be less. */
  public Op min(long least) {
    return bounded("min", least);
  }

  /** Aborts if this add's result would be more. */
  public Op max(long most) {
    return bounded("max", most);
  }

  private Op bounded(String bound, long value) {
    if (!kind.equals("add")) {
      throw RefusedException.invalid("only an add has a " + bound);
    }
    return new Op(kind, fields.deepCopy().put(bound, value));
  }

  public static Op checkExists(String key) {
    return new Op("check", key(key).put("exists", true));
  }

  public static Op checkMissing(String key) {
    return new Op("check", key(key).put("exists", false));
  }

  public static Op checkEquals(String key, String value) {
    return new Op("check", key(key).put("equals", value));
  }

  public static Op checkDiffers(String key, String value) {
    return new Op("check", key(key).put("differs", value));
  }

  public static Op checkAtLeast(String key, long number) {
    return new Op("check", key(key).put("at_least", number));
  }

  public static Op checkAtMost(String key, long number) {
    return new Op("check", key(key).put("at_most", number));
  }

  /** Aborts if the key was written since a read gave this version. */
  public static Op checkVersion(String key, String version) {
    return new Op("check", key(key).put("version", version));
  }

  /** Puts an event in the shards' outbox. Use a fixed id in a named request, which must be the same each time. */
  public static Op emit(Event event) {
    return new Op("emit", Json.object().put("id", event.id()).put("aggregatetype", event.aggregateType())
        .put("aggregateid", event.aggregateId()).put("type", event.type()).put("payload", event.payload()));
  }

  /** Starts a workflow's run, with JSON text as its input. */
  public static Op startWorkflow(String type, String name, String input) {
    return onRun(name, "start", Json.object().put("type", type).put("input", input));
  }

  /** Sends a workflow's run a signal, with JSON text as its value. */
  public static Op signal(String run, String signal, String value) {
    return onRun(run, "signal", Json.object().put("name", signal).put("value", value));
  }

  private static Op onRun(String name, String action, ObjectNode fields) {
    return new Op("workflow", Json.object().put("name", Text.name(name)).set(action, fields));
  }

  boolean writes() {
    return !(kind.equals("get") || kind.equals("scan") || kind.equals("check"));
  }

  static ObjectNode request(List<Op> ops) {
    ObjectNode request = Json.object();
    ArrayNode list = request.putArray("operations");
    ops.forEach(op -> list.addObject().set(op.kind, op.fields));
    return request;
  }
}
