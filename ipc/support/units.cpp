#include "ipc/support/units.h"

#include <charconv>
#include <cmath>
#include <initializer_list>
#include <stdexcept>
#include <string>

namespace roced::ipc {
namespace {

struct Unit {
  std::string_view name;
  double factor;
};

[[noreturn]] void reject(std::string_view text, const char* wanted) {
  throw std::invalid_argument("'" + std::string(text) + "' is not " + wanted);
}

double parse_quantity(std::string_view text, std::initializer_list<Unit> units, double most, const char* wanted) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  std::string_view name(end, text.end());
  while (name.starts_with(' ')) name.remove_prefix(1);
  if (error != std::errc() || !(number >= 0)) reject(text, wanted);
  for (const Unit& unit : units) {
    if (unit.name == name && number * unit.factor <= most) return number * unit.factor;
  }
  if (number != 0 || !name.empty()) reject(text, wanted);
  return 0;
}

}  // namespace

uint64_t parse_number(std::string_view text) {
  const bool hex = text.starts_with("0x") || text.starts_with("0X");
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin() + (hex ? 2 : 0), text.end(), number, hex ? 16 : 10);
  if (error != std::errc() || end != text.end()) reject(text, "a number such as 42 or 0x2a");
  return number;
}

double parse_probability(std::string_view text) {
  return parse_quantity(text, {{"", 1}, {"%", 0.01}}, 1, "a probability from 0 to 1, such as 0.01 or 1%");
}

uint64_t parse_nanoseconds(std::string_view text) {
  return std::llround(parse_quantity(text,
                                     {{"ns", 1}, {"us", 1e3}, {"µs", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"min", 6e10}},
                                     1e18, "a time such as 250us, 5ms or 1s"));
}

uint64_t parse_bytes(std::string_view text) {
  if (text.starts_with("0x") || text.starts_with("0X")) return parse_number(text);
  constexpr double kKi = 1024, kMi = kKi * kKi, kGi = kMi * kKi, kTi = kGi * kKi;
  const std::initializer_list<Unit> units{
      {"", 1},      {"B", 1},    {"k", kKi}, {"K", kKi},   {"KiB", kKi}, {"kB", 1e3}, {"KB", 1e3},  {"M", kMi},
      {"MiB", kMi}, {"MB", 1e6}, {"G", kGi}, {"GiB", kGi}, {"GB", 1e9},  {"T", kTi},  {"TiB", kTi}, {"TB", 1e12}};
  return std::llround(parse_quantity(text, units, 1e18, "a size such as 4096, 64KiB or 2GiB"));
}

uint64_t parse_bit_rate(std::string_view text) {
  constexpr const char* kWanted = "a rate in bits a second, such as 100Mbit or 25Gbps";
  // Not "GB/s" or "GBps", which are bytes.
  std::string_view number = text;
  for (const std::string_view bits : {"bits/s", "bit/s", "bits", "bit", "bps", "b/s", "bE", "b"}) {
    if (!number.ends_with(bits)) continue;
    number.remove_suffix(bits.size());
    break;
  }
  try {
    // A lone "m" could be milli; before "bit" nobody means that.
    const bool bare = number.size() == text.size();
    const std::initializer_list<Unit> units{{"", 1},    {"k", 1e3}, {"K", 1e3}, {bare ? "M" : "m", 1e6},
                                            {"M", 1e6}, {"G", 1e9}, {"g", 1e9}};
    return std::llround(parse_quantity(number, units, 1e15, kWanted));
  } catch (const std::invalid_argument&) {
    reject(text, kWanted);
  }
}

}  // namespace roced::ipc
