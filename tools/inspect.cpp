#include "tools/inspect.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

namespace roced::tools {
namespace {

using Json = nlohmann::ordered_json;

std::string text(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

std::string hex(const Json& value) { return fmt::format("{:#x}", value.get<uint64_t>()); }

std::string key_text(const Json& key) { return fmt::format("{:#010x}", key.get<uint32_t>()); }

// As in "qps 2, cqs 1", leaving out what is zero.
std::string counts_text(const Json& counts) {
  std::string line;
  for (const auto& [name, count] : counts.items()) {
    if (name != "core" && count != 0) line += fmt::format("{}{} {}", line.empty() ? "" : ", ", name, text(count));
  }
  return line.empty() ? "none" : line;
}

std::string notes_on(const Json& entry) {
  if (entry.contains("qp"))
    return entry["qp"].is_null() ? "bound on a QP that is gone" : "bound on QP " + hex(entry["qp"]);
  std::string notes;
  if (entry.contains("mapped_bytes") && entry["mapped_bytes"] != entry["length"]) {
    notes = fmt::format("{} bytes on the copied path",
                        entry["length"].get<uint64_t>() - entry["mapped_bytes"].get<uint64_t>());
  }
  if (const uint32_t dependents = entry.value("dependents", 0U); dependents != 0) {
    notes += fmt::format("{}windows or fast regions on it: {}", notes.empty() ? "" : "; ", dependents);
  }
  return notes;
}

constexpr std::string_view kKeyRow = "{:<10}  {:<11}  {:<5}  {:>7}  {:<6}  {:>3}  {:>14}  {:>10}  {}\n";

void print_key_row(const Json& entry) {
  const bool valid = entry["state"] == "valid";
  const std::string notes = notes_on(entry);
  fmt::print(kKeyRow, key_text(entry["key"]), text(entry["kind"]), text(entry["state"]), text(entry["pid"]),
             text(entry["device"]), text(entry["pd"]), valid ? hex(entry["address"]) : "-",
             valid ? text(entry["length"]) : "-",
             (valid ? text(entry["rights"]) : "-") + (notes.empty() ? "" : " (" + notes + ")"));
}

std::string state_text(const Json& report) {
  if (report["state"] == "valid") return "valid";
  if (report["state"] == "free") return "free: it maps nothing until it is bound or fast-registered";
  if (report["state"] == "unknown") return "unknown: no live region or window has this index";
  return fmt::format("stale: its index now has the key {}, which is {}", key_text(report["entry"]["key"]),
                     text(report["entry"]["state"]));
}

}  // namespace

void show_status(ipc::Connection& daemon, bool json) {
  const Json status = Json::parse(daemon.call(ipc::Status{}));
  if (json) return fmt::print("{}\n", status.dump(2));
  fmt::print("roced {}, process {}, idle {}, ICRC by {}{}\n", text(status["version"]), text(status["pid"]),
             text(status["idle"]), text(status["icrc"]), status["strict_keys"] == true ? ", strict keys" : "");
  for (const Json& device : status["devices"]) {
    fmt::print("{:<13} {}, MTU {}\n", text(device["name"]), text(device["address"]), text(device["mtu"]));
  }
  for (size_t number = 0; const Json& worker : status["workers"]) {
    fmt::print("worker {:<6} {}: {}\n", number++,
               worker["core"].is_null() ? "not pinned" : "core " + text(worker["core"]), counts_text(worker));
  }
  fmt::print("objects       {}\ndrops         {}\nkey refusals  {}\n", counts_text(status["objects"]),
             counts_text(status["drops"]), counts_text(status["key_refusals"]));
  if (status["lost_events"] != 0) fmt::print("lost events   {}\n", text(status["lost_events"]));
}

// Prints page by page, as there may be millions.
void list_keys(ipc::Connection& daemon, bool json) {
  const char* separator = "[\n";
  for (Json next = 0; !next.is_null();) {
    const Json page = Json::parse(daemon.call(ipc::ListKeys{{}, next.get<uint32_t>()}));
    if (!json && next == 0)
      fmt::print(kKeyRow, "KEY", "KIND", "STATE", "PID", "DEVICE", "PD", "ADDRESS", "LENGTH", "RIGHTS");
    for (const Json& entry : page["keys"]) {
      if (json) {
        fmt::print("{}{}", std::exchange(separator, ",\n"), entry.dump());
      } else {
        print_key_row(entry);
      }
    }
    next = page["next"];
  }
  if (json) fmt::print("{}\n", *separator == '[' ? "[]" : "\n]");
}

void explain_key(ipc::Connection& daemon, uint32_t key, bool json) {
  const Json report = Json::parse(daemon.call(ipc::ExplainKey{{}, key}));
  if (json) return fmt::print("{}\n", report.dump(2));
  fmt::print("key      {}\nstate    {}\n", key_text(report["key"]), state_text(report));
  if (const Json& entry = report["entry"]; !entry.is_null()) {
    fmt::print("kind     {}\nowner    process {}, {}, PD {}\n", text(entry["kind"]), text(entry["pid"]),
               text(entry["device"]), text(entry["pd"]));
    if (entry["state"] == "valid") {
      fmt::print("range    {} bytes at {}\nrights   {}\n", text(entry["length"]), hex(entry["address"]),
                 text(entry["rights"]));
    }
    if (const std::string notes = notes_on(entry); !notes.empty()) fmt::print("notes    {}\n", notes);
  }
  fmt::print("history{}\n", report["history"].empty() ? "  nothing is on record" : "");
  for (const Json& event : report["history"]) fmt::print("  {:>8} ago  {}\n", text(event["age"]), text(event["text"]));
}

}  // namespace roced::tools
