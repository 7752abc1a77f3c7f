package decree.rig;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import decree.DecreeClient;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.Executors;

/** A proxy before the node, which can harm the calls of one route. */
public final class Tap implements AutoCloseable {
  /** What becomes of a call. */
  public enum Harm {
    /** The node gets it, and the answer is lost. */
    LOSE_ANSWER,
    /** The node gets it, and the caller gets an error that looks like a node's, but lacks Decree-Refused. */
    PROXY_ERROR,
    /** The node never gets it, and the caller hears nothing. */
    LOSE_REQUEST,
    /** The caller gets a node's refusal. */
    REFUSE,
    /** The node gets the first send, whose answer is lost. Later ones are refused. */
    LOSE_THEN_REFUSE
  }

  private static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final byte[] INVALID = "{\"code\": 3, \"message\": \"no\"}".getBytes(UTF_8);

  public final List<String> routes = new CopyOnWriteArrayList<>();
  private final HttpServer server;
  private volatile String route = "";
  private volatile Harm harm;

  public Tap() throws IOException {
    server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
    server.createContext("/", this::serve);
    server.setExecutor(Executors.newCachedThreadPool());
    server.start();
  }

  public String endpoint() {
    return "127.0.0.1:" + server.getAddress().getPort();
  }

  public DecreeClient client() {
    return new DecreeClient(List.of(endpoint()));
  }

  public void set(String path, Harm next) {
    harm = next;
    route = path;
  }

  private void serve(HttpExchange exchange) throws IOException {
    try (exchange) {
      String path = exchange.getRequestURI().getPath();
      routes.add(path);
      Harm now = path.equals(route) ? harm : null;
      if (now == Harm.LOSE_THEN_REFUSE) {
        harm = Harm.REFUSE;
      }
      HttpResponse<byte[]> answer = now == Harm.REFUSE || now == Harm.LOSE_REQUEST ? null : pass(exchange);
      if (now == null) {
        reply(exchange, answer.statusCode(), answer.body(), answer.headers().firstValue("Decree-Refused").isPresent());
      } else if (now == Harm.REFUSE || now == Harm.PROXY_ERROR) {
        reply(exchange, 400, INVALID, now == Harm.REFUSE);
      }
    } catch (InterruptedException e) {
      Thread.currentThread().interrupt();
    }
  }

  private static HttpResponse<byte[]> pass(HttpExchange exchange) throws IOException, InterruptedException {
    HttpRequest.Builder request = HttpRequest.newBuilder(URI.create("http://" + Shop.ENDPOINT + exchange.getRequestURI()))
        .method(exchange.getRequestMethod(), HttpRequest.BodyPublishers.ofByteArray(exchange.getRequestBody().readAllBytes()));
    for (String name : List.of("Content-Type", "Decree-Cluster")) {
      exchange.getRequestHeaders().getOrDefault(name, List.of()).forEach(value -> request.header(name, value));
    }
    return HTTP.send(request.build(), HttpResponse.BodyHandlers.ofByteArray());
  }

  private static void reply(HttpExchange exchange, int status, byte[] body, boolean refused) throws IOException {
    if (refused) {
      exchange.getResponseHeaders().set("Decree-Refused", "true");
    }
    exchange.sendResponseHeaders(status, body.length);
    exchange.getResponseBody().write(body);
  }

  @Override
  public void close() {
    server.stop(0);
  }
}
