package decree;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.nio.ByteBuffer;
import java.security.SecureRandom;
import java.time.Duration;
import java.util.Base64;

/**
 * Makes a request safe to send again. It is also the id of the attempt to commit that request's SQL branches.
 *
 * @param born the cluster time at which it was made; older requests win conflicts
 */
record RequestId(long born, long expires, byte[] nonce) {
  /** By so much an id outlasts its request's deadline. */
  static final Duration MARGIN = Duration.ofSeconds(10);
  private static final SecureRandom RANDOM = new SecureRandom();
  private static final int NONCE_BYTES = 12;

  static RequestId of(long now, Deadline deadline) {
    byte[] nonce = new byte[NONCE_BYTES];
    RANDOM.nextBytes(nonce);
    return new RequestId(now, now + deadline.left().plus(MARGIN).toNanos(), nonce);
  }

  ObjectNode json() {
    return Json.object().put("expires_ns", expires).put("nonce", Base64.getEncoder().encodeToString(nonce));
  }

  /** Its part of a branch's id, as internal/sql/xa lays that out. A request's own attempt names group 0. */
  String attempt() {
    byte[] bytes = ByteBuffer.allocate(Long.BYTES + NONCE_BYTES + Integer.BYTES).putLong(expires).put(nonce).putInt(0).array();
    return Base64.getUrlEncoder().withoutPadding().encodeToString(bytes);
  }
}
