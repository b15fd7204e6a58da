#include "daemon/config/config_text.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <iconv.h>

#include <algorithm>
#include <stdexcept>

#include "ipc/support/fd.h"

namespace roced::config {
namespace {

using namespace std::string_view_literals;

constexpr size_t kLargestFile = 1 << 20;

std::string read_bytes(const std::string& path) {
  const ipc::Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::string bytes(kLargestFile + 1, '\0');
  size_t size = 0;
  ssize_t got = -1;
  while (file && (got = read(file.get(), bytes.data() + size, bytes.size() - size)) > 0) size += got;
  if (got < 0) throw std::invalid_argument("cannot read '" + path + "': " + std::generic_category().message(errno));
  if (size > kLargestFile) throw std::invalid_argument(path + " is larger than 1 MiB; is it the right file?");
  bytes.resize(size);
  return bytes;
}

// Empty if that fails.
std::string from_utf16(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) return "";
  std::string text(2 * bytes.size(), '\0');
  char *in = bytes.data(), *out = text.data();
  size_t in_left = bytes.size(), out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  text.resize(in_left == 0 ? text.size() - out_left : 0);
  return text;
}

std::string with_plain_line_ends(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); at++) {
    if (text[at] != '\r') {
      plain += text[at];
    } else if (const size_t next = text.find_first_not_of('\r', at); next != text.npos && text[next] == '\n') {
      at = next - 1;
    } else {
      plain += '\n';
    }
  }
  return plain;
}

// The length of the odd space that the text starts with, or 0. A byte order mark is one.
size_t odd_space_at(std::string_view text) {
  for (const std::string_view space : {"\f", "\v", "\x1A", "\u00A0", "\u2002", "\u2003", "\u2007", "\u2009", "\u200B",
                                       "\u202F", "\u2060", "\u3000", "\uFEFF"}) {
    if (text.starts_with(space)) return space.size();
  }
  return 0;
}

// The length of the quoted string that the text starts with, or 0.
size_t string_at(std::string_view text) {
  for (const std::string_view quote : {R"(""")"sv, "'''"sv, R"(")"sv, "'"sv}) {
    if (!text.starts_with(quote)) continue;
    size_t at = quote.size();
    while (at < text.size() && !text.substr(at).starts_with(quote)) at += text[at] == '\\' && quote[0] == '"' ? 2 : 1;
    return std::min(at + quote.size(), text.size());
  }
  return 0;
}

}  // namespace

std::string read_clean_text(const std::string& path) {
  std::string text = read_bytes(path);
  const bool wide = text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF");
  if (wide) text = from_utf16(std::move(text));
  if ((wide && text.empty()) || text.find('\0') != std::string::npos) {
    throw std::invalid_argument(path + ":1: this is not text that can be read; save it as UTF-8");
  }
  text = with_plain_line_ends(text);
  std::string clean;
  for (std::string_view rest = text; !rest.empty();) {
    if (rest.starts_with('#')) {
      rest.remove_prefix(std::min(rest.find('\n'), rest.size()));
    } else if (const size_t space = odd_space_at(rest)) {
      clean += ' ';
      rest.remove_prefix(space);
    } else {
      const size_t length = std::max<size_t>(string_at(rest), 1);
      clean += rest.substr(0, length);
      rest.remove_prefix(length);
    }
  }
  return clean;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\n") + 1);
}

void refuse_if_any(const std::vector<std::string>& faults) {
  if (!faults.empty()) throw std::invalid_argument(fmt::format("{}", fmt::join(faults, "\n")));
}

}  // namespace roced::config
