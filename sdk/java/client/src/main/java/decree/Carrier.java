package decree;

import java.io.IOException;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.List;
import java.util.Optional;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Stream;

/** Carries the thread's transaction to another service over HTTP. The commit aborts unless every such call got a 2xx status and a receipt. */
public final class Carrier {
  public static final String TRANSACTION_HEADER = "Decree-Transaction";
  public static final String RECEIPT_HEADER = "Decree-Receipt";

  private final DecreeTransactionManager manager;

  Carrier(DecreeTransactionManager manager) {
    this.manager = manager;
  }

  /** Sends a request within the thread's transaction, or as it is if there is none. */
  public <T> HttpResponse<T> send(HttpClient http, HttpRequest request, HttpResponse.BodyHandler<T> body) throws IOException, InterruptedException {
    Optional<Call> begun = begin();
    if (begun.isEmpty()) {
      return http.send(request, body);
    }
    try (Call call = begun.get()) {
      HttpRequest carried = HttpRequest.newBuilder(request, (name, value) -> true).setHeader(TRANSACTION_HEADER, call.transaction()).build();
      HttpResponse<T> response = http.send(carried, body);
      try {
        call.answered(response.statusCode(), response.headers().allValues(RECEIPT_HEADER));
      } catch (IOException e) {
        discard(response.body());
        throw e;
      }
      return response;
    }
  }

  /** A stream that the caller never gets would keep its connection. */
  private static void discard(Object body) {
    try {
      if (body instanceof AutoCloseable stream) {
        stream.close();
      }
    } catch (Exception e) {
      Log.debug("an answer's body did not close", e);
    }
  }

  /** Begins a call through any other HTTP client, unless the thread has no transaction. */
  public Optional<Call> begin() {
    DecreeTransaction transaction = manager.getTransaction();
    if (transaction == null) {
      return Optional.empty();
    }
    try {
      return Optional.of(new Call(transaction.work));
    } catch (RuntimeException e) {
      transaction.work.fail(new Failure("unavailable", "a service could not be called: " + Text.messageOf(e), e));
      throw e;
    }
  }

  /** One call to a service. It may end on another thread. Closing it without an answer dooms the transaction. */
  public static final class Call implements AutoCloseable {
    private final Work work;
    private final String transaction;
    private final AtomicBoolean ended = new AtomicBoolean();

    private Call(Work work) {
      this.work = work;
      if (work.failure() != null) {
        throw work.unconfirmed(work.failure());
      }
      this.transaction = work.open();
      work.callBegun();
    }

    /** Gives the value for the request's header {@value Carrier#TRANSACTION_HEADER}. */
    public String transaction() {
      return transaction;
    }

    /**
     * Takes the answer's status, and the values of its header {@value Carrier#RECEIPT_HEADER}.
     *
     * @throws IOException for a 2xx with no receipt: the service has not joined, so what it did is outside of the transaction
     */
    public void answered(int status, List<String> receiptHeaders) throws IOException {
      // A proxy may join repeated headers with commas, and so does a service that has called others.
      List<String> receipts =
          receiptHeaders.stream().flatMap(value -> Stream.of(value.split(","))).map(String::strip).filter(each -> !each.isEmpty()).toList();
      if (status / 100 != 2) {
        end(List.of(), "a service has answered " + status);
      } else if (receipts.isEmpty()) {
        String why = "a service has answered " + status + " with no " + RECEIPT_HEADER + ", and so has not joined the transaction";
        end(List.of(), why);
        throw new IOException(why);
      } else {
        end(receipts, null);
      }
    }

    @Override
    public void close() {
      end(List.of(), "a call to a service got no answer");
    }

    private void end(List<String> receipts, String failure) {
      if (ended.compareAndSet(false, true)) {
        if (failure != null) { // first, or a commit could pass between the two
          work.fail(new Failure("cancelled", failure, null));
        }
        work.callEnded(receipts);
      }
    }
  }
}
