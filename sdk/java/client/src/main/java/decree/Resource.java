package decree;

import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashSet;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Pattern;

/** A database as the nodes know it. If the role is not empty, they can finish only its branches and those of the other roles. */
record Resource(String name, boolean postgres, String identity, String role, Set<String> roles) {
  private static final Pattern NAME = Pattern.compile("[a-z][a-z0-9_-]{0,23}");
  private static final String VOLATILE = "a crash would lose prepared branches and commits; run: ";
  private static final Map<String, String> FLAWS = Map.of(
      "/standby", "the server is a standby, and the primary is needed",
      "/read_only", "the server is read-only, and the primary is needed",
      "/fsync=off", VOLATILE + "ALTER SYSTEM SET fsync = on; SELECT pg_reload_conf();",
      "/innodb_flush_log_at_trx_commit", VOLATILE + "SET GLOBAL innodb_flush_log_at_trx_commit = 1;",
      "/sync_binlog", VOLATILE + "SET GLOBAL sync_binlog = 1;",
      "/xa_detach_on_prepare=OFF", "a prepared branch would stay with its connection; run: SET PERSIST xa_detach_on_prepare = ON;");

  static Resource of(JsonNode message) {
    Set<String> roles = new HashSet<>();
    message.path("roles").forEach(role -> roles.add(role.asText()));
    return new Resource(message.path("name").asText(), message.path("database").asText().equals("postgres"),
        message.path("identity").asText(), message.path("role").asText(), roles);
  }

  /** A name that passes needs no escaping in a branch's id. */
  static String checkName(String name) {
    if (!NAME.matcher(name).matches()) {
      throw RefusedException.invalid(name + " is no resource name: use up to 24 lower-case letters, digits, - and _, with a letter first");
    }
    return name;
  }

  /** Tells why the nodes could not finish a connection's branch, if they could not. */
  Optional<Failure> objection(String found, String flaw, String theirRole) {
    if (!found.equals(identity)) {
      return wrong("the connection is to another database (" + found + ") than the nodes know as " + name + " (" + identity + ")");
    }
    if (!flaw.isEmpty()) {
      String cause = flaw.equals("/standby") || flaw.equals("/read_only") ? "unavailable" : "wrong_resource";
      return Optional.of(new Failure(cause, name + ": " + FLAWS.get(flaw), null));
    }
    if (!role.isEmpty() && !role.equals(theirRole) && !roles.contains(theirRole)) {
      return wrong("the nodes reach " + name + " as the role " + quote(role) + ", which cannot finish what " + quote(theirRole)
          + " prepares; run: GRANT " + quote(theirRole) + " TO " + quote(role) + ";");
    }
    return Optional.empty();
  }

  private static Optional<Failure> wrong(String reason) {
    return Optional.of(new Failure("wrong_resource", reason, null));
  }

  private static String quote(String role) {
    return '"' + role.replace("\"", "\"\"") + '"';
  }
}
