#include "daemon/config/config_text.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <iconv.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <memory>
#include <stdexcept>

#include "ipc/support/fd.h"

namespace roced::config {
namespace {

constexpr size_t kLargestFile = 1 << 20;
constexpr const char* kOddSpace = "\f|\v|\x1A|\u00A0|\u2002|\u2003|\u2007|\u2009|\u200B|\u202F|\u2060|\u3000|\uFEFF";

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

std::string replace_all(const std::string& text, const std::string& pattern, const char* replacement) {
  const auto bytes = [](const char* characters) { return reinterpret_cast<PCRE2_SPTR>(characters); };
  int error = 0;
  size_t offset = 0;
  const std::unique_ptr<pcre2_code, void (*)(pcre2_code*)> code(
      pcre2_compile(bytes(pattern.data()), pattern.size(), PCRE2_DOTALL, &error, &offset, nullptr), pcre2_code_free);
  std::string result(text.size() + 1, '\0');  // no replacement is longer than what it replaces
  size_t size = result.size();
  if (!code || pcre2_substitute(code.get(), bytes(text.data()), text.size(), 0, PCRE2_SUBSTITUTE_GLOBAL, nullptr,
                                nullptr, bytes(replacement), PCRE2_ZERO_TERMINATED,
                                reinterpret_cast<PCRE2_UCHAR*>(result.data()), &size) < 0) {
    throw std::invalid_argument("there is too little memory to read the configuration");
  }
  result.resize(size);
  return result;
}

// With a line feed alone at the end of each line.
std::string read_lines(const std::string& path) {
  std::string text = read_bytes(path);
  const bool wide = text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF");
  if (wide) text = from_utf16(std::move(text));
  if ((wide && text.empty()) || text.find('\0') != std::string::npos) {
    throw std::invalid_argument(path + ":1: this is not text that can be read; save it as UTF-8");
  }
  return replace_all(text, R"(\r*+\n|\r)", "\n");
}

}  // namespace

std::string read_pasted_text(const std::string& path) { return replace_all(read_lines(path), kOddSpace, " "); }

std::string read_clean_text(const std::string& path) {
  // The patterns match bytes, since a comment need not be UTF-8. A string that is never closed runs to the end.
  const std::string quoted =
      R"("""(?:\\.?|(?!""").)*+(?:""")?|'{3}(?:(?!'{3}).)*+(?:'{3})?|"(?:\\.?|[^"])*+"?|'[^']*+'?)";
  const std::string comment = R"(#[^\n]*)";
  return replace_all(read_lines(path), "(?:" + quoted + ")(*SKIP)(*FAIL)|" + comment + "|" + kOddSpace, " ");
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\n") + 1);
}

void refuse_if_any(const std::vector<std::string>& faults) {
  if (!faults.empty()) throw std::invalid_argument(fmt::format("{}", fmt::join(faults, "\n")));
}

}  // namespace roced::config
