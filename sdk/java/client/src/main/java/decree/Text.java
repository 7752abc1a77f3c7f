package decree;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.nio.CharBuffer;
import java.nio.charset.CharacterCodingException;

/** Checks on users' text. */
final class Text {
  private static final int MAX_NAME_BYTES = 256;
  private static final int MAX_REASON_BYTES = 1024;

  private Text() { }

  /** Refuses half a surrogate pair, which Java would encode as a question mark. */
  static byte[] utf8(String what, String text) {
    if (!UTF_8.newEncoder().canEncode(text)) {
      throw RefusedException.invalid("the " + what + " is not Unicode text");
    }
    return text.getBytes(UTF_8);
  }

  /** Refuses bytes that are not UTF-8, which Java would all decode as one character. */
  static String of(String what, byte[] utf8) {
    try {
      return UTF_8.newDecoder().decode(ByteBuffer.wrap(utf8)).toString();
    } catch (CharacterCodingException e) {
      throw RefusedException.invalid("the " + what + " is not UTF-8 text");
    }
  }

  static String within(String what, String text, int least, int most) {
    int bytes = text == null ? 0 : utf8(what, text).length;
    if (bytes < least || bytes > most) {
      throw RefusedException.invalid("the " + what + " has " + bytes + " bytes; it needs " + least + " to " + most);
    }
    return text;
  }

  /** An empty idempotency key is refused, since the caller would take the request for safe to repeat. */
  static String name(String name) {
    if (within("name", name, 1, MAX_NAME_BYTES).chars().anyMatch(Character::isISOControl)) {
      throw RefusedException.invalid("the name has a control character");
    }
    return name;
  }

  /** Makes one line that the protocol takes as a reason. */
  static String line(String text) {
    String line = text.replaceAll("[\\p{Cc}\\p{Cs} ]+", " ").strip();
    CharBuffer rest = CharBuffer.wrap(line);
    UTF_8.newEncoder().encode(rest, ByteBuffer.allocate(MAX_REASON_BYTES), true);
    return line.substring(0, rest.position());
  }

  static String messageOf(Throwable error) {
    return error.getMessage() == null ? error.getClass().getSimpleName() : error.getMessage();
  }
}
