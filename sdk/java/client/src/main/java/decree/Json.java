package decree;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.core.StreamWriteConstraints;
import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.cfg.JsonNodeFeature;
import com.fasterxml.jackson.databind.json.JsonMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.IOException;
import java.io.StringWriter;
import java.io.UncheckedIOException;
import java.util.Base64;

/** The API's JSON. Numbers keep every digit. */
final class Json {
  /** The nodes bound what they hold. Under Jackson's own limits, a value that another language has stored could never be read. */
  private static final int ANY = Integer.MAX_VALUE;
  private static final ObjectMapper MAPPER = JsonMapper.builder(JsonFactory.builder()
          .streamReadConstraints(StreamReadConstraints.builder().maxNestingDepth(ANY).maxNumberLength(ANY).maxNameLength(ANY).build())
          .streamWriteConstraints(StreamWriteConstraints.builder().maxNestingDepth(ANY).build()).build())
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
    if (!message.has(field)) {
      return "null";
    }
    StringWriter text = new StringWriter();
    try (JsonParser value = message.get(field).traverse(); JsonGenerator copy = MAPPER.createGenerator(text)) {
      value.nextToken();
      copy.copyCurrentStructure(value); // toString would recurse
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
    return text.toString();
  }
}
