package decree.drivers;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import decree.Carrier;
import decree.DecreeException;
import decree.DecreeTransactionManager;
import decree.Op;
import decree.Refusal;
import decree.ServiceReply;
import decree.ServiceRequest;
import decree.Signatures;
import decree.rig.Store;
import java.io.IOException;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.sql.SQLException;
import java.util.Map;
import java.util.concurrent.Executors;
import javax.sql.DataSource;

/** The HTTP service of the conformance suite. */
final class ConformanceService {
  private final DecreeTransactionManager manager;
  private final Map<Store, DataSource> sources;
  private final Signatures signatures = new Signatures(System.getenv("SERVICE_KEY"));

  private ConformanceService(DecreeTransactionManager manager, Map<Store, DataSource> sources) {
    this.manager = manager;
    this.sources = sources;
  }

  static String listen(DecreeTransactionManager manager, Map<Store, DataSource> sources) throws IOException {
    HttpServer server = HttpServer.create(new InetSocketAddress(InetAddress.getLoopbackAddress(), 0), 0);
    server.createContext("/", new ConformanceService(manager, sources)::serve);
    server.setExecutor(Executors.newCachedThreadPool());
    server.start();
    return "http://127.0.0.1:" + server.getAddress().getPort();
  }

  static Store storeOf(String resource) {
    return resource.equals("billing") ? Store.MARIADB : Store.POSTGRES;
  }

  private void serve(HttpExchange exchange) throws IOException {
    try (exchange) {
      ServiceRequest request =
          new ServiceRequest(exchange.getRequestURI().toString(), exchange.getRequestHeaders()::getFirst, exchange.getRequestBody().readAllBytes());
      Store store = storeOf(request.parameter("resource"));
      String add = Store.add(Long.parseLong(request.parameter("id")), Long.parseLong(request.parameter("amount")));
      ServiceReply reply = request.target().startsWith("/join") ? join(request, store, add) : step(request, store, add);
      byte[] body = reply.body().getBytes(UTF_8);
      reply.headers().forEach(exchange.getResponseHeaders()::set);
      exchange.sendResponseHeaders(reply.status(), body.length == 0 ? -1 : body.length);
      exchange.getResponseBody().write(body);
    }
  }

  private ServiceReply join(ServiceRequest request, Store store, String add) {
    try {
      String receipt = manager.join(request.headers().apply(Carrier.TRANSACTION_HEADER), transaction -> {
        Store.update(sources.get(store), add);
        if (!request.parameter("key").isEmpty()) {
          transaction.apply(Op.add(request.parameter("key"), 1));
        }
      });
      return new ServiceReply(200, Map.of(Carrier.RECEIPT_HEADER, receipt), "");
    } catch (SQLException | DecreeException e) {
      return new ServiceReply(409, Map.of(), e.toString());
    }
  }

  private ServiceReply step(ServiceRequest request, Store store, String add) {
    return !signatures.verify(request) ? ServiceReply.UNSIGNED : store.barrier(sources.get(store)).handle(request, (connection, call) -> {
      Store.update(connection, add);
      if (request.parameter("refuse").equals("1")) {
        throw new Refusal("it was told to refuse");
      }
      return null;
    });
  }
}
