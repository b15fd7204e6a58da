#include "daemon/control/reports.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "daemon/keys/explain.h"

namespace roced::control {
namespace {

using Json = nlohmann::ordered_json;

// Both keep a reply within ipc::kMaxMessageBytes.
constexpr size_t kKeysPerPage = 128, kEventsShown = 32;

template <class Enum, size_t size>
void add_counts(Json& totals, const std::array<uint64_t, size>& counts) {
  for (size_t i = 1; i < size; i++) {
    const std::string reason(name(static_cast<Enum>(i)));
    totals[reason] = totals.value(reason, uint64_t{0}) + counts[i];
  }
}

Json describe_worker(Nic& nic, uint32_t number, Json& drops, Json& refusals) {
  transport::Counters counters;
  keys::RefusalCounts refused{};
  uint64_t handed_off = 0;
  nic.workers[number]->call([&](worker::Worker::State state) {
    counters = state.context.counters;
    refused = state.context.recorder.counts();
    handed_off = state.intake.handed_off();
  });
  add_counts<wire::Drop>(drops, counters.drops);
  add_counts<keys::Refusal>(refusals, refused);
  const std::optional<unsigned> core = nic.workers[number]->core();
  return {{"core", core ? Json(*core) : Json()},
          {"qps", nic.qp_numbers.owned_by(number)},
          {"frames_sent", counters.frames_sent},
          {"frames_received", counters.frames_received},
          {"frames_handed_off", handed_off},
          {"duplicate_requests", counters.duplicate_requests},
          {"sequence_naks_sent", counters.sequence_naks_sent},
          {"rnr_naks_sent", counters.rnr_naks_sent},
          {"timeouts", counters.timeouts},
          {"recoveries", counters.recoveries},
          {"qp_errors", counters.qp_errors}};
}

struct Owned {
  const Client* client;
  const ClientKeys::Holding* holding;
};

Json describe_key(const Nic& nic, const Owned& owned) {
  const DeviceContext& context = *owned.client->context;
  const keys::Snapshot entry = nic.keys.snapshot(owned.holding->entry->index).value_or(keys::Snapshot{});
  Json key{{"key", entry.key.value()},      {"kind", keys::name(entry.kind)}, {"state", entry.valid ? "valid" : "free"},
           {"pid", owned.client->peer.pid}, {"device", context.device.name},  {"pd", owned.holding->pd->handle}};
  if (!entry.valid) return key;
  key["address"] = entry.span.base;
  key["length"] = entry.span.length;
  key["rights"] = keys::rights_text(entry.span.rights);
  if (!is_window(entry.kind)) key["dependents"] = entry.pins;
  if (owned.holding->memory) key["mapped_bytes"] = owned.holding->memory->backing.mapped_bytes();
  if (entry.span.qp != keys::QpId::kNone) {
    const std::optional<wire::Qpn> qpn = context.queues.number_of(entry.span.qp);
    key["qp"] = qpn ? Json(value(*qpn)) : Json();
  }
  return key;
}

// The lowest `most` indexes from `first` on.
std::map<uint32_t, Owned> find_keys(const Clients& clients, uint32_t first, size_t most) {
  std::map<uint32_t, Owned> found;
  for (const auto& [socket, client] : clients) {
    if (!client.context) continue;
    const auto& holdings = client.context->keys.holdings();
    for (auto at = holdings.lower_bound(first); at != holdings.end(); ++at) {
      if (found.size() == most) {
        if (at->first > found.rbegin()->first) break;
        found.erase(std::prev(found.end()));
      }
      found.emplace(at->first, Owned{&client, &at->second});
    }
  }
  return found;
}

}  // namespace

std::string report_status(Nic& nic, const Clients& clients) {
  Json devices = Json::array(), workers = Json::array(), drops = Json::object(), refusals = Json::object();
  for (const net::Device& device : nic.network.devices()) {
    const std::array<uint8_t, 4> ip = device.address.ipv4();
    devices.push_back({{"name", device.name},
                       {"address", fmt::format("{}.{}.{}.{}", ip[0], ip[1], ip[2], ip[3])},
                       {"mtu", 128U << device.mtu}});
  }
  add_counts<keys::Refusal>(refusals, nic.recorder.counts());
  for (uint32_t number = 0; number < nic.workers.size(); number++) {
    workers.push_back(describe_worker(nic, number, drops, refusals));
  }
  const auto contexts = std::ranges::count_if(clients, [](const auto& item) { return item.second.context != nullptr; });
  return Json{{"version", ROCED_VERSION},
              {"pid", getpid()},
              {"idle", nic.idle == worker::Idle::kPoll ? "poll" : "sleep"},
              {"strict_keys", nic.keys.strict()},
              {"icrc", wire::icrc_kernels().front().name},
              {"devices", devices},
              {"objects",
               {{"contexts", contexts},
                {"pds", nic.pds.used()},
                {"keys", nic.keys.size()},
                {"channels", nic.channels.used()},
                {"cqs", nic.cqs.used()},
                {"qps", nic.qps.used()},
                {"mapped_bytes", nic.mapped.bytes}}},
              {"workers", workers},
              {"drops", drops},
              {"key_refusals", refusals},
              {"lost_events", nic.lost_events.load()}}
      .dump();
}

std::string report_keys(Nic& nic, const Clients& clients, uint32_t first_index) {
  const std::map<uint32_t, Owned> found = find_keys(clients, first_index, kKeysPerPage);
  Json page{{"keys", Json::array()}, {"next", nullptr}};
  for (const auto& [index, owned] : found) page["keys"].push_back(describe_key(nic, owned));
  if (found.size() == kKeysPerPage) page["next"] = found.rbegin()->first + 1;
  return page.dump();
}

std::string report_key(Nic& nic, const Clients& clients, keys::Key key) {
  Json report{{"key", key.value()}, {"state", "unknown"}, {"entry", nullptr}, {"history", Json::array()}};
  const std::map<uint32_t, Owned> found = find_keys(clients, key.index(), 1);
  if (found.contains(key.index())) {
    const Json entry = describe_key(nic, found.begin()->second);
    report["state"] = entry["key"] == key.value() ? entry["state"] : Json("stale");
    report["entry"] = entry;
  }
  const std::vector<keys::Event> history = nic.history(key.index());
  const transport::Time now = worker::clock_now();
  for (const keys::Event& event : std::span(history).last(std::min(history.size(), kEventsShown))) {
    report["history"].push_back(
        {{"age_ns", (now - event.time).count()},
         {"age", keys::duration_text(now - event.time)},
         {"key", event.key.value()},
         {"action", keys::name(event.action)},
         {"refusal", event.refusal == keys::Refusal::kNone ? Json() : Json(name(event.refusal))},
         {"text", keys::describe(event, history)}});
  }
  return report.dump();
}

}  // namespace roced::control
