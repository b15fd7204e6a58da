#include "tools/observe/inspect.h"

#include <fmt/format.h>

#include "tools/observe/json.h"
#include "tools/observe/table.h"

namespace roced::tools {
namespace {

std::string hex(const Json& value) { return fmt::format("{:#x}", value.get<uint64_t>()); }

std::string key_text(const Json& key) { return fmt::format("{:#010x}", key.get<uint32_t>()); }

// As in "qps 2, cqs 1", leaving out what is zero.
std::string counts_text(const Json& counts) {
  std::string line;
  for (const auto& [name, count] : counts.items()) {
    if (name != "core" && name != "stalled" && count != 0)
      line += fmt::format("{}{} {}", line.empty() ? "" : ", ", name, text(count));
  }
  return line.empty() ? "none" : line;
}

std::string notes_on(const Json& entry) {
  if (entry.contains("qp"))
    return entry["qp"].is_null() ? "bound on a QP that is gone" : "bound on QP " + hex(entry["qp"]);
  std::string notes;
  if (entry.contains("path")) {
    const uint64_t copied = entry["length"].get<uint64_t>() - entry["mapped_bytes"].get<uint64_t>();
    notes = fmt::format("{}: {}", copied == 0 ? "mapped" : fmt::format("{} bytes on the copied path", copied),
                        entry["path_reason"].get<std::string>());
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

// Leaves only one of a list's entries.
void keep_only(Json& list, size_t position) { list = Json::array({list.at(position)}); }

// A row for each counter, with nested names joined by dots.
void add_counters(Table& table, const std::string& scope, const std::string& prefix, const Json& counters,
                  const StatsQuery& query) {
  for (const auto& [name, count] : counters.items()) {
    if (count.is_object()) add_counters(table, scope, prefix + name + ".", count, query);
    if (!count.is_number() || name == "worker" || name == "time_ns" || (count == 0 && !query.all)) continue;
    table.add({scope, prefix + name, text(count)});
  }
}

void keep_drops(Json& counters) {
  Json kept = Json::object();
  for (const char* name : {"name", "worker", "drops"}) {
    if (counters.contains(name)) kept[name] = counters[name];
  }
  counters = kept;
}

Json select_stats(ipc::Connection& daemon, const StatsQuery& query) {
  Json stats = Json::parse(daemon.call(ipc::Stats{}));
  if (query.drops) {
    for (Json& device : stats["devices"]) keep_drops(device);
    for (Json& worker : stats["workers"]) keep_drops(worker);
    keep_drops(stats["cm"]);
    for (const char* name : {"key_refusals", "lost_events", "stalled_clients"}) stats.erase(name);
  }
  if (query.device.empty() && !query.worker) return stats;
  Json part = Json::object();
  if (!query.device.empty()) keep_only(part["devices"] = stats["devices"], daemon.device_named(query.device));
  if (query.worker) {
    if (*query.worker >= daemon.welcome().workers) {
      throw ipc::Error(
          ENOENT, fmt::format("there is no worker {}; the last is {}", *query.worker, daemon.welcome().workers - 1));
    }
    keep_only(part["workers"] = stats["workers"], *query.worker);
  }
  return part;
}

}  // namespace

void show_stats(ipc::Connection& daemon, const StatsQuery& query, bool json) {
  Json stats = select_stats(daemon, query);
  if (json) return fmt::print("{}\n", stats.dump(2));
  Table table({"SCOPE", "COUNTER", ">VALUE"});
  for (const Json& device : stats["devices"]) add_counters(table, text(device["name"]), "", device, query);
  for (const Json& worker : stats["workers"]) add_counters(table, "worker" + text(worker["worker"]), "", worker, query);
  stats.erase("drops");  // the sum of the workers'
  add_counters(table, "daemon", "", stats, query);
  table.print();
}

void show_status(ipc::Connection& daemon, const std::string& only_device, bool json) {
  Json status = Json::parse(daemon.call(ipc::Status{}));
  if (!only_device.empty()) keep_only(status["devices"], daemon.device_named(only_device));
  if (json) return fmt::print("{}\n", status.dump(2));
  fmt::print("roced {}, process {}, idle {}, ICRC by {}{}\n", text(status["version"]), text(status["pid"]),
             text(status["idle"]), text(status["icrc"]), status["strict_keys"] == true ? ", strict keys" : "");
  for (const Json& device : status["devices"]) {
    fmt::print("{:<13} {}, MTU {}{}{}\n", text(device["name"]), text(device["address"]), text(device["mtu"]),
               device["up"] == true ? "" : ", link down",
               device["faults"].is_null() ? "" : ", faults: " + counts_text(device["faults"]));
    if (const std::string drops = counts_text(device["drops"]); drops != "none")
      fmt::print("{:13} drops: {}\n", "", drops);
  }
  for (size_t number = 0; const Json& worker : status["workers"]) {
    fmt::print("worker {:<6} {}{}: {}\n", number++,
               worker["core"].is_null() ? "not pinned" : "core " + text(worker["core"]),
               worker.value("stalled", false) ? ", stalled" : "", counts_text(worker));
  }
  fmt::print("objects       {}\ndrops         {}\nkey refusals  {}\n", counts_text(status["objects"]),
             counts_text(status["drops"]), counts_text(status["key_refusals"]));
  if (status["lost_events"] != 0) fmt::print("lost events   {}\n", text(status["lost_events"]));
  if (status["stalled_clients"] != 0) fmt::print("slow memory   {} stalled clients\n", text(status["stalled_clients"]));
}

// Prints page by page, as there may be millions.
void list_keys(ipc::Connection& daemon, const Filter& filter, bool json) {
  filter.selection(daemon);  // refuses an unknown device
  JsonList list;
  for (Json next = 0; !next.is_null();) {
    const Json page = Json::parse(daemon.call(ipc::ListKeys{{}, next.get<uint32_t>()}));
    if (!json && next == 0)
      fmt::print(kKeyRow, "KEY", "KIND", "STATE", "PID", "DEVICE", "PD", "ADDRESS", "LENGTH", "RIGHTS");
    for (const Json& entry : page["keys"]) {
      if (!matches(entry, filter)) continue;
      if (json) {
        list.add(entry);
      } else {
        print_key_row(entry);
      }
    }
    next = page["next"];
  }
  if (json) list.finish();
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
