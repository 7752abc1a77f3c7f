package decree;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import decree.RefusedException.Kind;
import java.io.IOException;
import java.net.ConnectException;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpConnectTimeoutException;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.StringJoiner;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.Predicate;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLHandshakeException;

/**
 * Delivers a call to some node of one cluster. A change that may have arrived and got no answer is an
 * {@link UnknownOutcomeException}. A {@link RefusedException} means that no send of it changed anything.
 */
final class Transport {
  static final Duration MAX_TIMEOUT = Duration.ofMinutes(5);
  static final Duration ROUND_PAUSE = Duration.ofMillis(50);
  private static final Duration ANSWER_MARGIN = Duration.ofMillis(200);
  private static final Duration CONNECT_TIMEOUT = Duration.ofSeconds(2);
  /** A node reads 16 KiB with the headers, and then gives no answer of its own. */
  private static final int MAX_QUERY_BYTES = 15 << 10;
  private static final int FIRST_SEEK = 64;
  private static final int SEEK_EVERY = 1024;

  /** A node's refusals, by gRPC code. DEADLINE_EXCEEDED is none, since the request may have taken effect. */
  private static final Map<Integer, Kind> REFUSALS = Map.of(3, Kind.INVALID, 5, Kind.NOT_FOUND, 6, Kind.NAME_REUSED, 7, Kind.DENIED,
      8, Kind.UNAVAILABLE, 9, Kind.WRONG_STATE, 10, Kind.UNAVAILABLE, 11, Kind.SNAPSHOT_TOO_OLD, 14, Kind.UNAVAILABLE, 16, Kind.DENIED);
  /** The one refusal that another node may not repeat. */
  private static final int TRY_ANOTHER = 14;
  /** What the node objects to may be the work of an earlier send, and no other would tell. */
  private static final Set<Integer> SETTLED = Set.of(5, 9, 10);

  /** What became of one try. The refusal is 0 if there was none. */
  private record Send(boolean arrived, JsonNode answer, int refusal, String why) { }

  private final List<Endpoint> endpoints;
  private final AtomicInteger current = new AtomicInteger();
  private final AtomicInteger calls = new AtomicInteger();
  /** That of the first node to answer. Another cluster would apply a request again, or call a commit aborted. */
  private final AtomicReference<String> cluster = new AtomicReference<>();
  private volatile boolean reached;

  Transport(List<String> addresses, SSLContext tls, String token) {
    if (addresses.isEmpty()) {
      throw RefusedException.invalid("there are no endpoints");
    }
    if (!token.matches("[!-~]*")) {
      throw RefusedException.invalid("the token has a space or a character that no token has");
    }
    // No body handler here blocks, so the selector's thread may run them, which saves a hand-over for each call.
    HttpClient.Builder builder = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).proxy(HttpClient.Builder.NO_PROXY)
        .connectTimeout(CONNECT_TIMEOUT).executor(Runnable::run);
    HttpClient http = (tls == null ? builder : builder.sslContext(tls)).build();
    endpoints = addresses.stream().map(address -> new Endpoint(http, address, tls != null, token)).toList();
  }

  String cluster(Deadline deadline) {
    if (cluster.get() == null) {
      call(Route.CLOCK, Json.object(), deadline);
    }
    return cluster.get();
  }

  JsonNode call(Route route, ObjectNode fields, Deadline deadline) {
    return call(route, fields, "", deadline);
  }

  JsonNode call(Route route, ObjectNode fields, String document, Deadline deadline) {
    if (route != Route.CLOCK) {
      cluster(deadline);
    }
    if (Math.floorMod(calls.incrementAndGet(), SEEK_EVERY) == FIRST_SEEK && endpoints.size() > 1) {
      Alarms.now(this::seekLeader);
    }
    Map<Endpoint, String> failures = new LinkedHashMap<>();
    boolean maybeSent = false;
    for (int tries = 1; !deadline.passed() && !Thread.currentThread().isInterrupted(); tries++) {
      int index = current.get();
      Endpoint endpoint = endpoints.get(index);
      Send send = send(endpoint, route, fields, document, deadline);
      if (send.arrived && !reached) {
        reached = true;
      }
      if (send.answer != null) {
        return send.answer;
      }
      Kind refusal = REFUSALS.get(send.refusal);
      if (refusal != null && send.refusal != TRY_ANOTHER && (!maybeSent || refusal == Kind.NAME_REUSED)) {
        throw new RefusedException(refusal, send.why);
      }
      maybeSent |= route.changes() && send.arrived && refusal == null;
      if (!failures.containsKey(endpoint) || !deadline.passed()) {
        failures.put(endpoint, send.why);
      }
      current.compareAndSet(index, (index + 1) % endpoints.size());
      boolean roundOver = tries % endpoints.size() == 0;
      // Endpoints that have never worked are more likely mistyped than about to return.
      if (SETTLED.contains(send.refusal) || roundOver && !reached) {
        break;
      }
      // A try that the deadline cuts off would turn clear refusals into an unknown outcome.
      if (roundOver && (!deadline.pause(ROUND_PAUSE) || deadline.left().compareTo(ANSWER_MARGIN) < 0)) {
        break;
      }
    }
    StringJoiner why = new StringJoiner("; ").setEmptyValue(deadline.passed() ? "timed out" : "the thread is interrupted");
    failures.forEach((endpoint, failure) -> why.add(endpoint + ": " + failure));
    throw maybeSent ? new UnknownOutcomeException("no answer: " + why) : new RefusedException(Kind.UNAVAILABLE, why.toString());
  }

  private Send send(Endpoint endpoint, Route route, ObjectNode fields, String document, Deadline deadline) {
    if (route.timed()) { // the node gives up a little early, so that its reason arrives
      long left = deadline.atMost(MAX_TIMEOUT).left().toMillis();
      fields.put("timeout_ms", Math.max(1, left - Math.min(left / 10, ANSWER_MARGIN.toMillis())));
    }
    String target = "/v1/" + route.path() + (route.form() == Route.Form.BODY ? "" : query(fields));
    Body body = switch (route.form()) {
      case BODY -> new Body(Json.write(fields));
      case DOCUMENT -> new Body(Text.utf8("document", document));
      case QUERY -> null;
    };
    Watch watch = new Watch(deadline, () -> endpoints.size() > 1 && isLost(endpoint));
    try {
      Send send = judge(route, endpoint.send(target, body, cluster.get()));
      // A refusal is about the last send alone.
      return body != null && body.sends() > 1 ? new Send(true, send.answer, 0, send.why) : send;
    } catch (ConnectException | HttpConnectTimeoutException | SSLHandshakeException e) {
      return new Send(body != null && body.sends() > 0, null, 0, "cannot connect: " + Text.messageOf(e));
    } catch (IOException | RuntimeException e) { // whatever it is, the request may have arrived
      return new Send(true, null, 0, (cluster.get() == null ? "no node has answered; is that its --http port? " : "") + Text.line(Text.messageOf(e)));
    } catch (InterruptedException e) {
      if (watch.end()) {
        return new Send(true, null, 0, "no answer in time; the node may be cut off from a majority");
      }
      Thread.currentThread().interrupt();
      return new Send(true, null, 0, "the thread is interrupted");
    } finally {
      watch.end();
    }
  }

  private static String query(ObjectNode fields) {
    StringJoiner query = new StringJoiner("&", "?", "").setEmptyValue("");
    for (Map.Entry<String, JsonNode> field : fields.properties()) {
      for (JsonNode value : field.getValue().isArray() ? field.getValue() : List.of(field.getValue())) {
        if (Text.utf8(field.getKey(), value.asText()).length > 0) {
          query.add(field.getKey() + "=" + URLEncoder.encode(value.asText(), UTF_8));
        }
      }
    }
    if (query.length() > MAX_QUERY_BYTES) {
      throw RefusedException.invalid("the input, labels or reason take " + query.length() + " bytes in the URL; the limit is " + MAX_QUERY_BYTES);
    }
    return query.toString();
  }

  /** Takes only a node's own answer for one. After a proxy's, anything may have happened. */
  private Send judge(Route route, HttpResponse<byte[]> response) {
    JsonNode message = Json.parse(response.body());
    if (response.statusCode() == 200 && message.isObject() && (route.mark().isEmpty() || message.has(route.mark()))) {
      String objection = route == Route.CLOCK ? bind(message.get("cluster").asText()) : null;
      return new Send(true, objection == null ? message : null, 0, objection);
    }
    if (!message.path("code").isInt() || !message.has("message")) {
      return new Send(true, null, 0, "HTTP status " + response.statusCode() + ", not from a node; is that its --http port, and is TLS right?");
    }
    boolean refused = response.headers().firstValue("Decree-Refused").isPresent();
    return new Send(true, null, refused ? message.get("code").asInt() : 0, message.get("message").asText());
  }

  private String bind(String id) {
    if (!id.matches("[0-9a-f]{16}")) {
      return "the node gave no cluster's id";
    }
    cluster.compareAndSet(null, id);
    return id.equals(cluster.get()) ? null : "the node is in the cluster " + id + ", and another endpoint in " + cluster.get();
  }

  /** Whether a node is silent, or is cut off while another is not. */
  private boolean isLost(Endpoint node) {
    return switch (node.probe()) {
      case WELL -> false;
      case SILENT -> true;
      case CUT_OFF -> moveTo(other -> other != node && other.probe() == Endpoint.Health.WELL);
    };
  }

  /** A commit is quickest at the node that leads the coordinator. */
  private void seekLeader() {
    Predicate<Endpoint> leads = node -> {
      HttpResponse<byte[]> response = node.ask("/v1/clock", cluster.get());
      return response != null && Json.parse(response.body()).path("leading").asBoolean();
    };
    moveTo(leads);
  }

  private boolean moveTo(Predicate<Endpoint> fit) {
    int from = current.get();
    for (int step = 0; step < endpoints.size(); step++) {
      int index = (from + step) % endpoints.size();
      if (fit.test(endpoints.get(index))) {
        current.compareAndSet(from, index);
        return true;
      }
    }
    return false;
  }
}
