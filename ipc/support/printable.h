// Makes bytes that a client chose, such as its process name, safe to show.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace roced::ipc {

// The length of the character that `bytes` start with. 0 if it is not valid UTF-8, or would act on a terminal or on
// the text around it.
inline size_t printable_prefix(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes.front());
  if (lead < 0x80) return lead >= ' ' && lead != 0x7F ? 1 : 0;
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC2 || lead > 0xF4 || bytes.size() < length) return 0;
  uint32_t code = lead & (0x7F >> length);
  for (const char byte : bytes.substr(1, length - 1)) {
    if ((byte & 0xC0) != 0x80) return 0;
    code = code << 6 | (byte & 0x3F);
  }
  const auto within = [code](uint32_t first, uint32_t last) { return code >= first && code <= last; };
  const uint32_t least = length == 4 ? 0x10000 : length == 3 ? 0x800 : 0xA0;
  const bool steers_text = code == 0x61C || within(0x200B, 0x200F) || within(0x2028, 0x202E) || within(0x2060, 0x206F);
  return within(least, 0x10FFFF) && !within(0xD800, 0xDFFF) && !steers_text ? length : 0;
}

// Valid UTF-8 on one line. Every other byte becomes \xNN, and so does a backslash, so that nothing is lost.
inline std::string printable(std::string_view bytes) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  while (!bytes.empty()) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    const size_t length = byte == '\\' ? 0 : printable_prefix(bytes);
    if (length == 0) text += {'\\', 'x', kDigits[byte >> 4], kDigits[byte & 0xF]};
    text += bytes.substr(0, length);
    bytes.remove_prefix(length == 0 ? 1 : length);
  }
  return text;
}

}  // namespace roced::ipc
