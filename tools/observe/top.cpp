#include "tools/observe/top.h"

#include <thread>

#include "tools/observe/json.h"
#include "tools/observe/table.h"

namespace roced::tools {
namespace {

using Clock = std::chrono::steady_clock;

struct Flow {
  uint64_t frames_sent = 0, bytes_sent = 0, frames_received = 0, bytes_received = 0, retransmits = 0;

  uint64_t bytes() const { return bytes_sent + bytes_received; }
  // Adds what a QP has done between two samples.
  void add(const ipc::QpSample& before, const ipc::QpSample& after) {
    frames_sent += after.frames_sent - before.frames_sent;
    bytes_sent += after.bytes_sent - before.bytes_sent;
    frames_received += after.frames_received - before.frames_received;
    bytes_received += after.bytes_received - before.bytes_received;
    retransmits += after.retransmits - std::min(before.retransmits, after.retransmits);  // its parts wrap
  }
};

struct Reading {
  Clock::time_point time;
  Json stats;
  std::map<uint32_t, Json> clients;       // by number
  std::map<uint32_t, ipc::QpSample> qps;  // by QPN, of those clients
};

Reading take_reading(ipc::Connection& daemon, const Filter& filter) {
  Reading reading{Clock::now(), Json::parse(daemon.call(ipc::Stats{})), {}, {}};
  for_each_row<ipc::ListClients>(daemon, filter, [&](const Json& client) {
    if (client["kind"] == "verbs") reading.clients.emplace(client["client"].get<uint32_t>(), client);
  });
  ipc::SampleQps request{{}, filter.selection(daemon)};
  do {
    const ipc::QpSamples page = daemon.call(request);
    for (size_t i = 0; i < page.count; i++) {
      const ipc::QpSample& qp = page.samples.at(i);
      if (reading.clients.contains(qp.client)) reading.qps.emplace(qp.qpn, qp);
    }
    request.selection.cursor = page.next;
  } while (request.selection.cursor != 0);
  return reading;
}

uint64_t growth(const Json& before, const Json& after, const char* counter) {
  return after.at(counter).get<uint64_t>() - before.at(counter).get<uint64_t>();
}

uint64_t new_drops(const Json& before, const Json& after) {
  uint64_t sum = 0;
  for (const auto& drop : after["drops"].items()) sum += growth(before["drops"], after["drops"], drop.key().c_str());
  return sum;
}

double share(uint64_t part, uint64_t whole) { return whole == 0 ? 0 : std::min(1.0, 1.0 * part / whole); }

// The rates between two readings.
class Interval {
 public:
  Interval(const Reading& before, const Reading& after) : before_(before), after_(after) {}

  Json report(const Filter& filter, size_t rows) const {
    std::map<uint32_t, Flow> by_client, by_qp;
    for (const auto& [number, client] : after_.clients) by_client[number] = {};
    for (const auto& [qpn, qp] : after_.qps) {
      const ipc::QpSample start = start_of(qp);
      by_client[qp.client].add(start, qp);
      by_qp[qpn].add(start, qp);
    }
    Json clients = Json::array(), qps = Json::array();
    for (const auto& [number, flow] : busiest(by_client, rows)) {
      clients.push_back(with_owner(number, {{"qps", after_.clients.at(number)["qps"]}}, flow));
    }
    for (const auto& [qpn, flow] : busiest(by_qp, rows))
      qps.push_back(with_owner(after_.qps.at(qpn).client, {{"qpn", qpn}}, flow));
    return {{"seconds", seconds_},
            {"devices", devices(filter)},
            {"workers", workers()},
            {"clients", clients},
            {"qps", qps}};
  }

 private:
  static std::vector<std::pair<uint32_t, Flow>> busiest(const std::map<uint32_t, Flow>& flows, size_t rows) {
    std::vector<std::pair<uint32_t, Flow>> sorted(flows.begin(), flows.end());
    std::ranges::stable_sort(sorted, std::greater(), [](const auto& item) { return item.second.bytes(); });
    if (rows != 0 && sorted.size() > rows) sorted.resize(rows);
    return sorted;
  }

  // A QP that is new, perhaps under an old number, counts from nothing.
  ipc::QpSample start_of(const ipc::QpSample& qp) const {
    const auto found = before_.qps.find(qp.qpn);
    if (found == before_.qps.end()) return {};
    const ipc::QpSample& was = found->second;
    const bool same = was.client == qp.client && was.bytes_sent <= qp.bytes_sent && was.frames_sent <= qp.frames_sent &&
                      was.bytes_received <= qp.bytes_received && was.frames_received <= qp.frames_received;
    return same ? was : ipc::QpSample{};
  }

  Json with_rates(Json row, const Flow& flow) const {
    row["tx_bits_per_second"] = 8 * flow.bytes_sent / seconds_;
    row["rx_bits_per_second"] = 8 * flow.bytes_received / seconds_;
    row["tx_frames_per_second"] = flow.frames_sent / seconds_;
    row["rx_frames_per_second"] = flow.frames_received / seconds_;
    return row;
  }

  Json with_owner(uint32_t client, const Json& fields, const Flow& flow) const {
    Json row;
    for (const char* field : {"client", "pid", "process", "device"}) row[field] = after_.clients.at(client)[field];
    row.update(fields);
    row = with_rates(row, flow);
    row["retransmits_per_second"] = flow.retransmits / seconds_;
    return row;
  }

  Json devices(const Filter& filter) const {
    Json rows = Json::array();
    for (size_t i = 0; i < after_.stats["devices"].size(); i++) {
      const Json &was = before_.stats["devices"][i], &is = after_.stats["devices"][i];
      if (filter.texts.contains("device") && is["name"] != filter.texts.at("device")) continue;
      rows.push_back(
          with_rates({{"name", is["name"]}}, {growth(was, is, "frames_sent"), growth(was, is, "bytes_sent"),
                                              growth(was, is, "frames_received"), growth(was, is, "bytes_received")}));
      rows.back()["drops_per_second"] = new_drops(was, is) / seconds_;
    }
    return rows;
  }

  Json workers() const {
    Json rows = Json::array();
    for (size_t i = 0; i < std::min(before_.stats["workers"].size(), after_.stats["workers"].size()); i++) {
      const Json &was = before_.stats["workers"][i], &is = after_.stats["workers"][i];
      const uint64_t time = growth(was, is, "time_ns"), passes = growth(was, is, "passes");
      const double busy = share(growth(was, is, "busy_ns"), time), asleep = share(growth(was, is, "asleep_ns"), time);
      rows.push_back({{"worker", i},
                      {"busy", busy},
                      {"spinning", time == 0 ? 0 : std::max(0.0, 1 - busy - asleep)},
                      {"asleep", asleep},
                      {"useful_passes", share(growth(was, is, "useful_passes"), passes)},
                      {"passes_per_second", passes / seconds_},
                      {"drops_per_second", new_drops(was, is) / seconds_}});
    }
    return rows;
  }

  const Reading &before_, &after_;
  const double seconds_ = std::chrono::duration<double>(after_.time - before_.time).count();
};

// As in 950, 12.3k or 1.50G.
std::string rate_text(double rate) {
  if (rate < 999.5) return fmt::format("{:.0f}", rate);
  const char* prefix = "kMGT";
  for (rate /= 1000; rate >= 999.5 && prefix[1] != '\0'; rate /= 1000) prefix++;
  return fmt::format("{:.{}f}{}", rate, rate < 9.995 ? 2 : rate < 99.95 ? 1 : 0, *prefix);
}

std::string cell_text(std::string_view field, const Json& value) {
  if (field == "qpn") return fmt::format("{:#08x}", value.get<uint32_t>());
  if (field.ends_with("_per_second")) return rate_text(value);
  return value.is_number_float() ? fmt::format("{:.1f}%", 100 * value.get<double>()) : text(value);
}

// The headings are those of all the fields, in order.
void print_rates(const Json& rows, Table::Row headings) {
  Table table(std::move(headings));
  for (const Json& row : rows) {
    Table::Row cells;
    for (const auto& [field, value] : row.items()) cells.push_back(cell_text(field, value));
    table.add(std::move(cells));
  }
  table.print();
  fmt::print("\n");
}

void print_screen(const Json& report) {
  if (isatty(STDOUT_FILENO) != 0) fmt::print("\033[H\033[J");
  print_rates(report["devices"], {"DEVICE", ">TX-BIT/S", ">RX-BIT/S", ">TX-FRAMES/S", ">RX-FRAMES/S", ">DROPS/S"});
  print_rates(report["workers"],
              {"WORKER", ">BUSY", ">SPINNING", ">ASLEEP", ">USEFUL-PASSES", ">PASSES/S", ">DROPS/S"});
  for (const auto& [part, heading] : {std::pair("clients", ">QPS"), std::pair("qps", "QPN")}) {
    print_rates(report[part], {"CLIENT", ">PID", "PROCESS", "DEVICE", heading, ">TX-BIT/S", ">RX-BIT/S", ">TX-FRAMES/S",
                               ">RX-FRAMES/S", ">RETRANS/S"});
  }
}

}  // namespace

void show_top(ipc::Connection& daemon, const Filter& filter, const TopOptions& options, bool json) {
  Reading before = take_reading(daemon, filter);
  for (uint64_t shown = 0; options.count == 0 || shown < options.count; shown++) {
    std::this_thread::sleep_until(before.time + std::chrono::nanoseconds(options.interval_ns));
    Reading after = take_reading(daemon, filter);
    const Json report = Interval(before, after).report(filter, options.rows);
    if (json) {
      fmt::print("{}\n", report.dump());
    } else {
      print_screen(report);
    }
    if (std::fflush(stdout) != 0) ipc::throw_errno("standard output");
    before = std::move(after);
  }
}

}  // namespace roced::tools
