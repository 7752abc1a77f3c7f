package decree;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.time.Duration;
import java.util.Arrays;
import java.util.Base64;

/**
 * Settings for {@link DecreeTransactionManager#atomic} and {@link DecreeTransactionManager#transaction}.
 * Start from {@link #DEFAULT} or {@link #named}.
 */
public final class TransactionOptions {
  /** No idempotency key, and the thread's time-out. */
  public static final TransactionOptions DEFAULT = new TransactionOptions("", "", null);
  private static final int FINGERPRINT_BYTES = 16;

  final String name;
  final String fingerprint;
  final Duration timeout;

  private TransactionOptions(String name, String fingerprint, Duration timeout) {
    this.name = name;
    this.fingerprint = fingerprint;
    this.timeout = timeout;
  }

  /** Has the work commit at most once under an idempotency key. */
  public static TransactionOptions named(String name) {
    return new TransactionOptions(Text.name(name), "", null);
  }

  /** Describes the work of an {@code atomic}. The same name with another body is refused as NAME_REUSED. */
  public TransactionOptions withBody(byte[] body) {
    try {
      byte[] digest = Arrays.copyOf(MessageDigest.getInstance("SHA-256").digest(body), FINGERPRINT_BYTES);
      return new TransactionOptions(name, body.length == 0 || name.isEmpty() ? "" : Base64.getEncoder().encodeToString(digest), timeout);
    } catch (GeneralSecurityException e) {
      throw new IllegalStateException("every Java has SHA-256", e);
    }
  }

  /** Bounds the work, up to its commit. The limit is 5 minutes. */
  public TransactionOptions withTimeout(Duration time) {
    return new TransactionOptions(name, fingerprint, DecreeClient.checkTimeout(time));
  }

  /** Puts the name and the fingerprint into a request. */
  ObjectNode naming(ObjectNode request) {
    return request.put("name", name).put("fingerprint", fingerprint);
  }
}
