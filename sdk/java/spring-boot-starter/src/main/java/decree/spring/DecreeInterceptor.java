package decree.spring;

import decree.Carrier;
import java.io.IOException;
import java.util.Optional;
import org.springframework.http.HttpRequest;
import org.springframework.http.client.ClientHttpRequestExecution;
import org.springframework.http.client.ClientHttpRequestInterceptor;
import org.springframework.http.client.ClientHttpResponse;

/** Carries the thread's transaction with the calls of a RestClient or a RestTemplate. Add it only to clients of services that join. */
public final class DecreeInterceptor implements ClientHttpRequestInterceptor {
  private final Carrier carrier;

  public DecreeInterceptor(Carrier carrier) {
    this.carrier = carrier;
  }

  @Override
  public ClientHttpResponse intercept(HttpRequest request, byte[] body, ClientHttpRequestExecution execution) throws IOException {
    Optional<Carrier.Call> begun = carrier.begin();
    if (begun.isEmpty()) {
      return execution.execute(request, body);
    }
    try (Carrier.Call call = begun.get()) {
      request.getHeaders().set(Carrier.TRANSACTION_HEADER, call.transaction());
      ClientHttpResponse response = execution.execute(request, body);
      try { // Spring 6 and 7 differ in the signatures of the other ways to get a header's values
        call.answered(response.getStatusCode().value(), response.getHeaders().getValuesAsList(Carrier.RECEIPT_HEADER));
      } catch (IOException e) {
        response.close();
        throw e;
      }
      return response;
    }
  }
}
