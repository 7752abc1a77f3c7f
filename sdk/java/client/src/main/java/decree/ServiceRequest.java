package decree;

import static java.nio.charset.StandardCharsets.ISO_8859_1;

import java.net.URLDecoder;
import java.util.List;
import java.util.Objects;
import java.util.function.UnaryOperator;

/**
 * A node's call to a service, as any HTTP server has it.
 *
 * @param target the path and the query, as they were sent
 * @param headers gives a header's value by its name in any case, or null
 */
public record ServiceRequest(String target, UnaryOperator<String> headers, byte[] body) {
  /** The headers of an event, in the order of the signature. */
  static final List<String> EVENT_HEADERS = List.of("Ce-Id", "Ce-Aggregatetype", "Ce-Subject", "Ce-Type");

  String header(String name) {
    return Objects.requireNonNullElse(headers.apply(name), "");
  }

  /** Gives a parameter of the query, or empty text. Of several it gives the first. */
  public String parameter(String name) {
    for (String pair : target.substring(target.indexOf('?') + 1).split("&")) {
      if (pair.startsWith(name + "=")) {
        return decode(pair.substring(name.length() + 1));
      }
    }
    return "";
  }

  String text() {
    return Text.of("request's body", body);
  }

  /** It goes by way of bytes, since URLDecoder replaces those that are not UTF-8. */
  static String decode(String text) {
    String what = "request's parameter or header";
    String bytes = new String(Text.utf8(what, text), ISO_8859_1);
    try {
      return Text.of(what, URLDecoder.decode(bytes, ISO_8859_1).getBytes(ISO_8859_1));
    } catch (IllegalArgumentException e) {
      throw RefusedException.invalid("the request has a malformed escape");
    }
  }
}
