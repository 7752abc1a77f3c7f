package decree;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.GeneralSecurityException;
import java.security.MessageDigest;
import java.time.Duration;
import java.time.Instant;
import java.util.HexFormat;
import java.util.StringJoiner;
import java.util.regex.Matcher;
import java.util.regex.Pattern;
import java.util.stream.Stream;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/** Checks that a node has made a call. */
public final class Signatures {
  /** Allows for clocks that differ. Within it, a replay is a duplicate like any other. */
  private static final Duration LIFE = Duration.ofMinutes(5);
  private static final Pattern TIME = Pattern.compile("t=(\\d{1,12}),");
  private static final String ALGORITHM = "HmacSHA256";

  private final SecretKeySpec key;

  /** Takes what the nodes' --service-key-file holds. */
  public Signatures(String key) {
    if (key == null || key.isBlank()) {
      throw RefusedException.invalid("the service key is empty");
    }
    this.key = new SecretKeySpec(key.trim().getBytes(UTF_8), ALGORITHM);
  }

  /** Tells whether a node has signed a request, lately, with this key. */
  public boolean verify(ServiceRequest request) {
    String signature = request.header("Decree-Signature");
    Matcher time = TIME.matcher(signature);
    if (!time.lookingAt() || Math.abs(Instant.now().getEpochSecond() - Long.parseLong(time.group(1))) > LIFE.toSeconds()) {
      return false;
    }
    StringJoiner signed = new StringJoiner("\n", "", "\n").add(time.group(1)).add(request.target());
    ServiceRequest.EVENT_HEADERS.forEach(name -> signed.add(request.header(name)));
    try {
      Mac mac = Mac.getInstance(ALGORITHM);
      mac.init(key);
      mac.update(signed.toString().getBytes(ISO_8859_1));
      byte[] wanted = ("v1=" + HexFormat.of().formatHex(mac.doFinal(request.body()))).getBytes(UTF_8);
      // Other fields are passed over, so that a node may add those of another key or scheme.
      return Stream.of(signature.split(",")).anyMatch(field -> MessageDigest.isEqual(wanted, field.getBytes(UTF_8)));
    } catch (GeneralSecurityException e) {
      throw new IllegalStateException("every Java has " + ALGORITHM, e);
    }
  }
}
