#include "daemon/observe/totals.h"

#include "daemon/control/cm_service.h"

namespace roced::observe {
namespace {

// The first value of each such enum stands for no reason at all.
template <class Reason, size_t size>
void add_by_reason(Counts& totals, const std::array<uint64_t, size>& counts) {
  for (size_t i = 1; i < size; i++) {
    if (totals.size() < i) totals.push_back({std::string(name(static_cast<Reason>(i))), 0});
    totals[i - 1].value += counts[i];
  }
}

Counts transport_counts(const transport::Counters& counters, uint64_t handed_off, uint64_t steered) {
  return {{"frames_sent", counters.frames_sent, "Frames given to a link"},
          {"frames_received", counters.frames_received, "Frames handled by this worker"},
          {"frames_handed_off", handed_off, "Frames that this worker received and passed to their owner"},
          {"frames_steered", steered, "Frames sent straight to another worker, on the pair or a loopback"},
          {"duplicate_requests", counters.duplicate_requests, "Request packets that had arrived before"},
          {"sequence_naks_sent", counters.sequence_naks_sent, "NAKs sent for a gap in the PSNs"},
          {"rnr_naks_sent", counters.rnr_naks_sent, "NAKs sent for want of a receive, or while memory was stalled"},
          {"timeouts", counters.timeouts, "ACK timeouts"},
          {"recoveries", counters.recoveries, "Times that a QP went back to send lost packets again"},
          {"probes", counters.probes, "Packets sent again to find a loss early"},
          {"repairs", counters.repairs, "Packets sent or asked for again by selective repeat"},
          {"cnps_sent", counters.cnps_sent, "Congestion notifications sent"},
          {"cnps_received", counters.cnps_received, "Congestion notifications received"},
          {"qp_errors", counters.qp_errors, "Times that a QP entered the error state"},
          {"injected_drops", counters.injected.dropped, "Frames lost on purpose"},
          {"injected_duplicates", counters.injected.duplicated, "Frames sent twice on purpose"},
          {"injected_reorders", counters.injected.reordered, "Frames held back on purpose"},
          {"injected_corruptions", counters.injected.corrupted, "Frames damaged on purpose"},
          {"injected_ecn_marks", counters.injected.marked, "Frames marked with ECN on purpose"}};
}

transport::Counters add_worker(Totals& totals, const control::WorkerPool& workers, uint32_t number) {
  const auto [time, counters, refused, handed_off, steered] = workers.snapshot(number);
  const Counts polling{{"passes", counters.passes, "Passes of the poll loop"},
                       {"useful_passes", counters.useful_passes, "Passes of the poll loop that found work"}};
  totals.workers.push_back({time,
                            counters.busy,
                            counters.asleep,
                            polling,
                            transport_counts(counters, handed_off, steered),
                            {},
                            workers.is_stalled(number)});
  add_by_reason<wire::Drop>(totals.workers.back().drops, counters.drops);
  add_by_reason<wire::Drop>(totals.drops, counters.drops);
  add_by_reason<keys::Refusal>(totals.key_refusals, refused);
  return counters;
}

DeviceTotals device_totals(const net::Network& network, const net::Device& device,
                           std::span<const transport::Counters> workers) {
  transport::Traffic sent, received;
  for (const transport::Counters& counters : workers) {
    sent.frames += counters.sent[device.number].frames;
    sent.bytes += counters.sent[device.number].bytes;
    received.frames += counters.received[device.number].frames;
    received.bytes += counters.received[device.number].bytes;
  }
  DeviceTotals totals{{{"frames_sent", sent.frames, "Frames sent"},
                       {"bytes_sent", sent.bytes, "Bytes sent, from the Ethernet header through the ICRC"},
                       {"frames_received", received.frames, "Frames received"},
                       {"bytes_received", received.bytes, "Bytes received, from the Ethernet header through the ICRC"}},
                      {}};
  for (const auto& [reason, count] : network.drops(device)) totals.drops.push_back({reason, count});
  return totals;
}

Counts object_counts(const control::Daemon& daemon) {
  const control::SharedState& shared = daemon.shared;
  const uint64_t contexts =
      std::ranges::count_if(daemon.clients, [](const auto& item) { return item.second.context != nullptr; });
  return {{"contexts", contexts},
          {"pds", shared.quotas.pds.used()},
          {"keys", shared.keys.table.size()},
          {"channels", shared.quotas.channels.used()},
          {"cqs", shared.quotas.cqs.used()},
          {"qps", shared.quotas.qps.used()},
          {"srqs", shared.quotas.srqs.used()},
          {"address_handles", shared.quotas.addresses.used()},
          {"cm_ids", daemon.cm.id_count()}};
}

void add_cm(Totals& totals, const control::CmService& service) {
  const cm::Counters& counters = service.manager().agent().counters();
  totals.cm = {{"messages_sent", counters.sent, "Connection manager messages sent"},
               {"messages_received", counters.received, "Connection manager messages received"},
               {"messages_resent", counters.resent, "Connection manager messages sent again"},
               {"duplicates", counters.duplicates, "Connection manager messages that had arrived before"},
               {"timeouts", counters.timeouts, "Times that the connection manager gave up on a peer"}};
  totals.cm_drops = {{"malformed", counters.malformed},
                     {"unexpected", counters.unexpected},
                     {"backlog_full", counters.backlog_full},
                     {"unsent", service.unsent()}};
}

}  // namespace

Totals gather_totals(const control::Daemon& daemon) {
  const control::SharedState& shared = daemon.shared;
  Totals totals{};
  add_by_reason<keys::Refusal>(totals.key_refusals, shared.keys.events.counts());
  std::vector<transport::Counters> workers;
  workers.reserve(shared.workers.size());
  for (uint32_t number = 0; number < shared.workers.size(); number++)
    workers.push_back(add_worker(totals, shared.workers, number));
  for (const net::Device& device : shared.network.devices())
    totals.devices.push_back(device_totals(shared.network, device, workers));
  totals.objects = object_counts(daemon);
  add_cm(totals, daemon.cm);
  totals.mapped_bytes = shared.quotas.mapped;
  totals.lost_events = shared.event_backlogs.lost();
  for (const transport::Counters& counters : workers) totals.stalled_clients += counters.stalled_clients;
  return totals;
}

}  // namespace roced::observe
