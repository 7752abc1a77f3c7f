package decree;

import java.net.http.HttpRequest;
import java.nio.ByteBuffer;
import java.util.concurrent.Flow;
import java.util.concurrent.atomic.AtomicInteger;

/** A request's body, which counts how often it is sent. Under a system property, HttpClient resends a POST without telling. */
final class Body implements HttpRequest.BodyPublisher {
  private final HttpRequest.BodyPublisher bytes;
  private final AtomicInteger sends = new AtomicInteger();

  Body(byte[] bytes) {
    this.bytes = HttpRequest.BodyPublishers.ofByteArray(bytes);
  }

  int sends() {
    return sends.get();
  }

  @Override
  public long contentLength() {
    return bytes.contentLength();
  }

  @Override
  public void subscribe(Flow.Subscriber<? super ByteBuffer> subscriber) {
    sends.incrementAndGet();
    bytes.subscribe(subscriber);
  }
}
