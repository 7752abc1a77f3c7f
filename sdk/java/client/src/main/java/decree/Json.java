package decree;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.cfg.JsonNodeFeature;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.util.Base64;

/** The API's JSON. Numbers keep every digit. */
final class Json {
  private static final ObjectMapper MAPPER = JsonMapper.builder()
      .enable(DeserializationFeature.USE_BIG_DECIMAL_FOR_FLOATS, DeserializationFeature.FAIL_ON_TRAILING_TOKENS)
      .disable(JsonNodeFeature.STRIP_TRAILING_BIGDECIMAL_ZEROES).build();

  private Json() { }

  static ObjectNode object() {
    return MAPPER.createObjectNode();
  }

  /** Gives a missing node for what is not JSON. */
  static JsonNode parse(byte[] text) {
    try {
      return MAPPER.readTree(text);
    } catch (IOException e) {
      return MAPPER.missingNode();
    }
  }

  static byte[] write(JsonNode node) {
    try {
      return MAPPER.writeValueAsBytes(node);
    } catch (IOException e) {
      throw RefusedException.invalid("the request does not encode as JSON: " + e.getMessage());
    }
  }

  /** Reads a field that comes as binary_FIELD unless it is UTF-8. */
  static byte[] bytes(JsonNode message, String field) {
    JsonNode binary = message.get("binary_" + field);
    return binary == null ? message.path(field).asText().getBytes(UTF_8) : Base64.getDecoder().decode(binary.asText());
  }

  /** Gives a field as JSON text. */
  static String text(JsonNode message, String field) {
    return message.has(field) ? message.get(field).toString() : "null";
  }
}
