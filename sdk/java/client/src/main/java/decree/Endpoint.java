package decree;

import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.time.Duration;
import java.util.concurrent.atomic.AtomicLong;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** One node's HTTP port. */
final class Endpoint {
  /** A call may take this long before its node is asked whether it is well. */
  static final Duration PROBE_INTERVAL = Duration.ofMillis(750);
  private static final Duration PROBE_LIFE = Duration.ofMillis(100);

  enum Health { WELL, CUT_OFF, SILENT }

  private final HttpClient http;
  private final String address;
  private final String base;
  private final String token;
  private final AtomicLong answers = new AtomicLong();
  private Health health = Health.WELL;
  private Deadline healthLasts = Deadline.in(Duration.ZERO);

  Endpoint(HttpClient http, String address, boolean tls, String token) {
    this.http = http;
    this.address = address;
    this.base = (tls ? "https://" : "http://") + address;
    this.token = token;
    Matcher parts = Pattern.compile("([\\w.-]+|\\[[0-9a-fA-F:.]+]):\\d{1,5}").matcher(address);
    if (!parts.matches() || URI.create(base).getHost() == null || URI.create(base).getPort() > 65535) {
      throw RefusedException.invalid("the endpoint \"" + address + "\" is not HOST:PORT");
    }
    if (!token.isEmpty() && !tls && !parts.group(1).matches("localhost|127(\\.\\d+){3}|\\[::1]")) {
      throw RefusedException.invalid("the token would travel to " + address + " in the clear; use TLS");
    }
  }

  /** Sends a GET if the body is null. Only an interrupt ends the wait for an answer. */
  HttpResponse<byte[]> send(String target, Body body, String cluster) throws IOException, InterruptedException {
    HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(base + target));
    if (body != null) {
      request.POST(body).header("Content-Type", "application/json");
    }
    if (!token.isEmpty()) {
      request.header("Authorization", "Bearer " + token);
    }
    if (cluster != null) {
      request.header("Decree-Cluster", cluster);
    }
    HttpResponse<byte[]> response = http.send(request.build(), HttpResponse.BodyHandlers.ofByteArray());
    answers.incrementAndGet();
    return response;
  }

  /** Gives null for no answer in time. */
  HttpResponse<byte[]> ask(String target, String cluster) {
    Watch watch = new Watch(Deadline.in(PROBE_INTERVAL), () -> false);
    try {
      return send(target, null, cluster);
    } catch (IOException | InterruptedException e) {
      return null;
    } finally {
      watch.end();
    }
  }

  synchronized Health probe() {
    if (healthLasts.passed()) {
      long before = answers.get();
      HttpResponse<byte[]> response = ask("/health", null);
      if (response != null) {
        health = response.statusCode() >= 500 ? Health.CUT_OFF : Health.WELL;
      } else { // one that answers other calls is only busy, and moving them would make that worse
        health = answers.get() == before ? Health.SILENT : Health.WELL;
      }
      healthLasts = Deadline.in(PROBE_LIFE);
    }
    return health;
  }

  @Override
  public String toString() {
    return address;
  }
}
