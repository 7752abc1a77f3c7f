package decree;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.Serializable;

/**
 * A key as a request found it.
 *
 * @param bytes the value, which is empty if the key is missing
 * @param version for {@link Op#checkVersion}
 */
public record Read(String key, boolean found, byte[] bytes, String version) implements Serializable {
  /** The value as UTF-8 text. */
  public String value() {
    return new String(bytes, UTF_8);
  }
}
