#include "daemon/config/config_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <map>
#include <sstream>

#include "daemon/config/config_text.h"
#include "ipc/support/suggest.h"

namespace roced::config {
namespace {

const Setting* setting_named(std::string_view name) {
  const auto found = std::ranges::find(settings(), name, &Setting::name);
  return found == settings().end() ? nullptr : &*found;
}

// Keys of this version of the format that no longer set anything.
bool is_retired(std::string_view key) { return key == "copy-timeout"; }

std::string example_of(const Setting& setting) { return setting.name + " = " + setting.example; }

// What to write in place of a line that is not TOML.
std::string advice_on_syntax(const std::string& text, uint32_t line_number, std::string_view fault) {
  if (fault.find("redefine") != std::string_view::npos) return "give each key once";
  std::istringstream lines(text);
  std::string line;
  for (uint32_t number = 0; number < line_number; number++) std::getline(lines, line);
  const std::string_view words = trimmed(line);
  const Setting* setting = setting_named(words.substr(0, words.find_first_of(" \t=:")));
  if (setting == nullptr) return "write key = value, with text in plain quotes and comments after #";
  return (setting->example.starts_with('"') ? "put text in plain quotes, as in " : "write it as in ") +
         example_of(*setting);
}

// Nothing if the setting does not take that type.
std::optional<std::string> scalar_text(const Setting& setting, const toml::node& node) {
  using Type = Setting::Type;
  if (setting.type == Type::kSwitch) {
    return node.is_boolean() ? std::optional(fmt::to_string(node.as_boolean()->get())) : std::nullopt;
  }
  if (setting.name == "metrics" && node.is_boolean() && !node.as_boolean()->get()) return "off";
  if (const auto* text = node.as_string()) {
    return text->get().find('\0') == std::string::npos ? std::optional<std::string>(trimmed(text->get()))
                                                       : std::nullopt;
  }
  if (setting.type == Type::kText || setting.type == Type::kRepeated) return std::nullopt;
  if (const auto* number = node.as_integer()) {
    const bool octal = setting.type == Type::kMode && number->flags() != toml::value_flags::none;
    return octal ? fmt::format("{:03o}", number->get()) : fmt::to_string(number->get());
  }
  if (node.is_floating_point() && setting.type == Type::kNumber) return fmt::to_string(node.as_floating_point()->get());
  return std::nullopt;
}

std::string kind_of(const toml::node& node) {
  if (node.is_string()) return "this text";
  if (node.is_integer()) return "a number";
  if (node.is_floating_point()) return "a fraction";
  if (node.is_boolean()) return "true or false";
  return node.is_array() ? "an array" : node.is_table() ? "a table" : "a date or time";
}

class FileReader {
 public:
  explicit FileReader(std::string path) : path_(std::move(path)) {}

  Assignments read(const toml::table& file) {
    check_version(file);
    for (const auto& [key, node] : in_file_order(file)) {
      if (key == "port") {
        read_ports(*node);
      } else if (key != "version" && !is_retired(key)) {
        read_key(key, *node, false);
      }
    }
    refuse_if_any(faults_);
    return assignments_;
  }

 private:
  using Entries = std::vector<std::pair<std::string, const toml::node*>>;

  static Entries in_file_order(const toml::table& table) {
    Entries entries;
    for (const auto& [key, node] : table) entries.emplace_back(key.str(), &node);
    std::ranges::sort(entries, {}, [](const auto& entry) { return entry.second->source().begin.line; });
    return entries;
  }

  std::string place_of(const toml::node& node) const { return fmt::format("{}:{}", path_, node.source().begin.line); }
  void fault(const toml::node& node, const std::string& reason) { faults_.push_back(place_of(node) + ": " + reason); }

  void check_version(const toml::table& file) {
    const std::string line = fmt::format("version = {}", kConfigVersion);
    const toml::node* version = file.get("version");
    if (version == nullptr) {
      faults_.push_back(path_ + ":1: the format's version is missing; begin the file with " + line);
    } else if (!version->is_integer()) {
      fault(*version, "version cannot be " + kind_of(*version) + "; write " + line);
    } else if (const int64_t number = version->as_integer()->get(); number != kConfigVersion) {
      // Its keys may mean something else, so they are not looked at.
      throw std::invalid_argument(
          fmt::format("{}: this roced cannot read version {}; upgrade it, or write the file for {}", place_of(*version),
                      number, line));
    }
  }

  void read_ports(const toml::node& node) {
    if (!node.is_array() || !(node.as_array()->empty() || node.is_array_of_tables())) {
      return fault(node, "begin each port with [[port]], in double brackets");
    }
    for (const toml::node& port : *node.as_array()) {
      Entries entries = in_file_order(*port.as_table());
      const auto described = std::stable_partition(entries.begin(), entries.end(), [](const auto& entry) {
        const Setting* setting = setting_named(entry.first);
        return setting != nullptr && setting->scope == Setting::Scope::kNewPort;
      });
      if (described - entries.begin() != 1) {
        fault(port,
              "a port needs exactly one of interface, routed, dpdk and shared-link; begin each port with [[port]]");
      }
      for (const auto& [key, value] : entries) read_key(key, *value, true);
    }
  }

  void read_key(const std::string& key, const toml::node& node, bool in_port) {
    const Setting* setting = setting_named(key);
    if (setting == nullptr) return fault(node, explain_unknown(key, node));
    if (in_port != (setting->scope != Setting::Scope::kDaemon)) {
      return fault(node, key + (in_port ? " is for the whole daemon; move it above the first [[port]]"
                                        : " describes a port; put it after a [[port]] line"));
    }
    const bool many =
        node.is_array() && (setting->type == Setting::Type::kList || setting->type == Setting::Type::kRepeated);
    if (!many) return read_value(*setting, node);
    const size_t first = assignments_.size();
    for (const toml::node& item : *node.as_array()) read_value(*setting, item);
    if (setting->type != Setting::Type::kList || assignments_.size() == first) return;
    for (size_t i = first + 1; i < assignments_.size(); i++) assignments_[first].value += "," + assignments_[i].value;
    assignments_.resize(first + 1);
  }

  void read_value(const Setting& setting, const toml::node& node) {
    if (const std::optional<std::string> text = scalar_text(setting, node)) {
      assignments_.push_back({&setting, *text, place_of(node)});
    } else {
      fault(node, setting.name + " cannot be " + kind_of(node) + "; write it as in " + example_of(setting));
    }
  }

  static std::string explain_unknown(const std::string& key, const toml::node& node) {
    if (node.is_table() || node.is_array_of_tables()) {
      return "there is no table '" + key + "'; the only table is [[port]], and other keys go above it";
    }
    std::vector<std::string> keys{"version"};
    for (const Setting& setting : settings()) keys.push_back(setting.name);
    if (key == "version") return "version is for the whole file; move it to the top";
    const std::optional<std::string> meant = ipc::nearest(key, keys);
    return "there is no key '" + key + "'; " +
           (meant ? "did you mean '" + *meant + "'?" : "the keys are the flags of `roced --help`, without the dashes");
  }

  std::string path_;
  Assignments assignments_;
  std::vector<std::string> faults_;
};

std::string value_in_toml(const Assignment& assignment) {
  if (assignment.setting->type == Setting::Type::kSwitch) return assignment.value;
  std::ostringstream text;
  text << toml::toml_formatter(toml::value(assignment.value), toml::format_flags::allow_unicode_strings);
  return text.str();
}

}  // namespace

Assignments read_config_file(const std::string& path) {
  const std::string text = read_clean_text(path);
  try {
    return FileReader(path).read(toml::parse(text));
  } catch (const toml::parse_error& error) {
    const uint32_t line = error.source().begin.line;
    throw std::invalid_argument(fmt::format("{}:{}: this is not TOML ({}); {}", path, line, error.description(),
                                            advice_on_syntax(text, line, error.description())));
  }
}

std::string to_toml(const Assignments& assignments) {
  // The daemon's keys and then each port's, in the order of the table of settings.
  std::vector<std::map<const Setting*, std::vector<std::string>>> tables(1);
  for (const Assignment& assignment : assignments) {
    const Setting* setting = assignment.setting;
    if (setting->scope == Setting::Scope::kNewPort) tables.emplace_back();
    std::vector<std::string>& values =
        (setting->scope == Setting::Scope::kDaemon ? tables.front() : tables.back())[setting];
    if (setting->type != Setting::Type::kRepeated) values.clear();
    values.push_back(value_in_toml(assignment));
  }
  std::string text = fmt::format("version = {}\n", kConfigVersion);
  for (const auto& table : tables) {
    if (&table != &tables.front()) text += "\n[[port]]\n";
    for (const auto& [setting, values] : table) {
      text += setting->name + " = " + (values.size() == 1 ? values[0] : fmt::format("[{}]", fmt::join(values, ", "))) +
              "\n";
    }
  }
  return text;
}

}  // namespace roced::config
