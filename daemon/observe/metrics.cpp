#include "daemon/observe/metrics.h"

#include <fmt/format.h>

#include "daemon/observe/totals.h"
#include "daemon/observe/view.h"

namespace roced::observe {
namespace {

// The text must be printable already.
std::string label(std::string_view name, std::string_view text) {
  std::string pair = std::string(name) + "=\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') pair += '\\';
    pair += c;
  }
  return pair + '"';
}

// Takes samples in any order, and keeps those of one family together, as the format requires.
class Exposition {
 public:
  // It is a counter if its name ends in _total, and otherwise a gauge.
  template <class Value>
  void add(const std::string& name, const char* help, const std::string& labels, Value value) {
    std::string& text = families_[name];
    if (text.empty()) {
      text = fmt::format("# HELP roced_{0} {1}.\n# TYPE roced_{0} {2}\n", name, help,
                         name.ends_with("_total") ? "counter" : "gauge");
    }
    text += fmt::format("roced_{}{} {}\n", name, labels.empty() ? "" : '{' + labels + '}', value);
  }

  void add_counters(const std::string& prefix, const std::string& labels, const Counts& counts) {
    for (const Count& count : counts) add(prefix + count.name + "_total", count.help, labels, count.value);
  }

  // One family, in which the counts' names are the values of the label `by`.
  void add_family(const std::string& name, const char* help, const std::string& labels, const char* by,
                  const Counts& counts) {
    for (const Count& count : counts)
      add(name, help, labels + (labels.empty() ? "" : ",") + label(by, count.name), count.value);
  }

  std::string text() const {
    std::string all;
    for (const auto& [name, family] : families_) all += family;
    return all;
  }

 private:
  std::map<std::string, std::string> families_;
};

void expose_devices(Exposition& out, const control::Devices& devices, const Totals& totals) {
  for (const net::Device& device : devices.all()) {
    const std::string labels = label("device", device.name);
    out.add("device_up", "Whether the link is up", labels, devices.is_up(device) ? 1 : 0);
    out.add("device_mtu_bytes", "The RoCE MTU", labels, 128U << device.mtu);
    out.add_counters("device_", labels, totals.devices[device.number].traffic);
    out.add_family("device_drops_total", "Frames that the port dropped", labels, "reason",
                   totals.devices[device.number].drops);
  }
}

void expose_workers(Exposition& out, const Totals& totals) {
  using Seconds = std::chrono::duration<double>;
  for (size_t number = 0; number < totals.workers.size(); number++) {
    const WorkerTotals& worker = totals.workers[number];
    const std::string labels = label("worker", std::to_string(number));
    out.add("worker_busy_seconds_total", "Time in passes that found work", labels, Seconds(worker.busy).count());
    out.add("worker_asleep_seconds_total", "Time asleep", labels, Seconds(worker.asleep).count());
    out.add("worker_stalled", "Whether the worker has stopped answering", labels, worker.stalled ? 1 : 0);
    out.add_counters("worker_", labels, worker.polling);
    out.add_counters("worker_", labels, worker.transport);
    out.add_family("worker_drops_total", "Frames that the transport dropped", labels, "reason", worker.drops);
  }
}

void expose_clients(Exposition& out, const control::Daemon& daemon) {
  daemon.visit_contexts([&](const control::Client& client) {
    const ResourceUsage held = resource_usage_of(client);
    const std::string labels =
        fmt::format(R"(client="{}",pid="{}",uid="{}",{},{})", client.socket.get(), client.peer.pid, client.peer.uid,
                    label("process", process_name(client)), label("device", client.context->device.name));
    out.add_family("client_objects", "Objects that a client holds", labels, "kind",
                   {{"pds", held.pds}, {"keys", held.keys}, {"cqs", held.cqs}, {"srqs", held.srqs}, {"qps", held.qps}});
    out.add("client_queue_bytes", "Memory of a client's queues", labels, held.queue_bytes);
    const auto [sent, received] = client.context->qps.traffic();
    out.add_counters("client_", labels,
                     {{"frames_sent", sent.frames, "Frames that a client's QPs sent"},
                      {"bytes_sent", sent.bytes, "Bytes of those frames"},
                      {"frames_received", received.frames, "Frames that a client's QPs received"},
                      {"bytes_received", received.bytes, "Bytes of those frames"}});
  });
}

}  // namespace

std::string render_metrics(const control::Daemon& daemon, bool with_clients) {
  const Totals totals = gather_totals(daemon);
  Exposition out;
  out.add("build_info", "The daemon's version", label("version", ROCED_VERSION), 1);
  out.add("connections", "Connections to the control socket", "", daemon.clients.size());
  out.add("mapped_bytes", "Clients' memory that the daemon has mapped", "", totals.mapped_bytes);
  out.add("lost_events_total", "Events that a client had no room for", "", totals.lost_events);
  out.add("stalled_clients_total", "Clients whose memory was so slow that a peer got an RNR NAK", "",
          totals.stalled_clients);
  out.add_family("objects", "Objects that exist", "", "kind", totals.objects);
  out.add_family("key_refusals_total", "Uses of a key that were refused", "", "reason", totals.key_refusals);
  out.add_counters("cm_", "", totals.cm);
  out.add_family("cm_drops_total", "Connection manager messages dropped", "", "reason", totals.cm_drops);
  expose_devices(out, daemon.shared.devices, totals);
  expose_workers(out, totals);
  if (with_clients) expose_clients(out, daemon);
  return out.text();
}

}  // namespace roced::observe
