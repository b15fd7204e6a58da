#include "daemon/observe/json.h"
#include "daemon/observe/reports.h"
#include "daemon/observe/totals.h"
#include "daemon/wire/gid_text.h"

namespace roced::observe {
namespace {

Json with_counts(Json object, const Counts& counts) {
  for (const Count& count : counts) object[count.name] = count.value;
  return object;
}

Json describe_counts(const Counts& counts) { return with_counts(Json::object(), counts); }

Json describe_faults(const ipc::Faults& faults) {
  if (!faults.any()) return nullptr;
  return {{"drop", faults.drop},
          {"duplicate", faults.duplicate},
          {"reorder", faults.reorder},
          {"corrupt", faults.corrupt},
          {"ecn", faults.ecn},
          {"delay_ns", faults.delay_ns},
          {"bits_per_second", faults.bits_per_second},
          {"seed", faults.seed}};
}

Json describe_device(const control::Devices& devices, const net::Device& device, const DeviceTotals& totals) {
  Json addresses = Json::array();
  for (const wire::Gid& gid : device.gids) {
    if (device.index_of(gid) == &gid - device.gids.data()) addresses.push_back(to_text(gid));
  }
  return {{"name", device.name},       {"address", addresses.empty() ? Json("") : addresses.front()},
          {"mtu", 128U << device.mtu}, {"up", devices.is_up(device)},
          {"driver", device.driver},   {"drops", describe_counts(totals.drops)},
          {"addresses", addresses},    {"faults", describe_faults(devices.injected[device.number].faults)},
          {"pci", device.pci_devices}};
}

}  // namespace

std::string report_status(const control::Daemon& daemon) {
  const control::SharedState& shared = daemon.shared;
  const Totals totals = gather_totals(daemon);
  Json devices = Json::array(), workers = Json::array(), objects = describe_counts(totals.objects);
  for (const net::Device& device : shared.network.devices()) {
    devices.push_back(describe_device(shared.devices, device, totals.devices[device.number]));
  }
  for (uint32_t number = 0; number < shared.workers.size(); number++) {
    const std::optional<unsigned> core = shared.workers[number].core();
    workers.push_back(with_counts({{"core", value_if(core.has_value(), core.value_or(0))},
                                   {"qps", shared.qp_placement.owned_by(number)},
                                   {"stalled", totals.workers[number].stalled}},
                                  totals.workers[number].transport));
  }
  objects["mapped_bytes"] = totals.mapped_bytes;
  return serialise({{"version", ROCED_VERSION},
                    {"pid", getpid()},
                    {"idle", shared.idle == worker::Idle::kPoll ? "poll" : "sleep"},
                    {"strict_keys", shared.keys.table.strict()},
                    {"icrc", wire::icrc_kernels().front().name},
                    {"devices", devices},
                    {"objects", objects},
                    {"workers", workers},
                    {"drops", describe_counts(totals.drops)},
                    {"key_refusals", describe_counts(totals.key_refusals)},
                    {"lost_events", totals.lost_events},
                    {"stalled_clients", totals.stalled_clients}});
}

std::string report_stats(const control::Daemon& daemon) {
  const Totals totals = gather_totals(daemon);
  Json devices = Json::array(), workers = Json::array(), cm = describe_counts(totals.cm);
  for (const net::Device& device : daemon.shared.network.devices()) {
    const DeviceTotals& counts = totals.devices[device.number];
    devices.push_back(with_counts({{"name", device.name}}, counts.traffic));
    devices.back()["drops"] = describe_counts(counts.drops);
  }
  for (const WorkerTotals& counts : totals.workers) {
    const Json times{{"worker", workers.size()},
                     {"time_ns", counts.time.count()},
                     {"busy_ns", counts.busy.count()},
                     {"asleep_ns", counts.asleep.count()}};
    workers.push_back(with_counts(with_counts(times, counts.polling), counts.transport));
    workers.back()["drops"] = describe_counts(counts.drops);
  }
  cm["drops"] = describe_counts(totals.cm_drops);
  return serialise({{"devices", devices},
                    {"workers", workers},
                    {"cm", cm},
                    {"drops", describe_counts(totals.drops)},
                    {"key_refusals", describe_counts(totals.key_refusals)},
                    {"lost_events", totals.lost_events},
                    {"stalled_clients", totals.stalled_clients}});
}

}  // namespace roced::observe
