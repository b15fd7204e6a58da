#include "tools/trace/chrome_json.h"

#include <queue>
#include <set>

#include "ipc/rules.h"
#include "tools/cluster/layout.h"
#include "tools/faults/rule_text.h"
#include "tools/observe/json.h"

namespace roced::tools::trace {
namespace {

using ipc::TraceEvent;
using ipc::TraceKind;

constexpr std::array kStateNames{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
// The place of each is its rdma_cm_event_type.
constexpr std::array kCmEventNames{"ADDR_RESOLVED",   "ADDR_ERROR",       "ROUTE_RESOLVED", "ROUTE_ERROR",
                                   "CONNECT_REQUEST", "CONNECT_RESPONSE", "CONNECT_ERROR",  "UNREACHABLE",
                                   "REJECTED",        "ESTABLISHED",      "DISCONNECTED",   "DEVICE_REMOVAL",
                                   "MULTICAST_JOIN",  "MULTICAST_ERROR",  "ADDR_CHANGE",    "TIMEWAIT_EXIT"};

template <size_t count>
std::string name_in(const std::array<const char*, count>& names, uint32_t code) {
  return code < count ? names[code] : std::to_string(code);
}

// The daemon has made it printable.
std::string text_of(const TraceEvent& event) {
  return {event.text.data(), strnlen(event.text.data(), event.text.size())};
}

std::string hex(uint64_t number) { return fmt::format("{:#x}", number); }

// Slices of one track must nest, so requests that overlap go in different lanes.
class Lanes {
 public:
  uint32_t take(int64_t from, int64_t until) {
    for (; !busy_.empty() && busy_.top().first < from; busy_.pop()) free_.insert(busy_.top().second);
    const uint32_t lane = free_.empty() ? busy_.size() : free_.extract(free_.begin()).value();
    busy_.emplace(until, lane);
    return lane;
  }

 private:
  using Use = std::pair<int64_t, uint32_t>;
  std::priority_queue<Use, std::vector<Use>, std::greater<>> busy_;
  std::set<uint32_t> free_;
};

class Writer {
 public:
  Writer(const Timeline& timeline, const RunFacts& facts, FILE* file)
      : timeline_(timeline), facts_(facts), file_(file) {}

  void write() {
    std::fputs(R"({"displayTimeUnit":"ns","traceEvents":[)", file_);
    for (const TraceEvent* event : timeline_.others) write_other(*event);
    for (const auto& [qp, states] : timeline_.states) write_states(qp, states);
    for (const bool receives : {false, true}) {
      for (const Request& request : timeline_.requests) {
        if ((request.post->code == ipc::kReceiveRequest) == receives) write_request(request);
      }
    }
    for (const Frame& frame : timeline_.frames) write_frame(frame);
    std::fputs(fmt::format("\n],\"otherData\":{{\"events_left_out\":{}}}}}\n", facts_.left_out).c_str(), file_);
  }

 private:
  struct Track {
    uint32_t process, thread;
  };

  void put(const Json& event) {
    std::fputs(std::exchange(first_, false) ? "\n" : ",\n", file_);
    std::fputs(event.dump(-1, ' ', false, Json::error_handler_t::replace).c_str(), file_);
  }

  // Hosts have pids of their own, so the file has other numbers. A pid of 0 stands for the host's daemon.
  Track track(uint8_t host, uint32_t pid, const std::string& name) {
    const auto [process, is_new] = processes_.try_emplace({host, pid}, last_id_ + 1);
    if (is_new) {
      last_id_++;
      const std::string who = pid == 0 ? "roced" : fmt::format("{} (pid {})", names_[{host, pid}], pid);
      put({{"ph", "M"},
           {"name", "process_name"},
           {"pid", last_id_},
           {"args", {{"name", facts_.is_cluster ? cluster::name_of(host) + ": " + who : who}}}});
    }
    const auto [thread, is_new_thread] = threads_.try_emplace({process->second, name}, last_id_ + 1);
    if (is_new_thread) {
      last_id_++;
      put({{"ph", "M"},
           {"name", "thread_name"},
           {"pid", process->second},
           {"tid", last_id_},
           {"args", {{"name", name}}}});
    }
    return {process->second, thread->second};
  }

  Track qp_track(uint8_t host, uint32_t qpn, const std::string& what) {
    const auto owner = timeline_.owners.find({host, qpn});
    return track(host, owner != timeline_.owners.end() ? owner->second : 0, "QP " + hex(qpn) + " " + what);
  }

  Track device_track(const TraceEvent& event, const char* what) {
    return track(event.host, 0, devices_[{event.host, event.device}] + " " + what);
  }

  Json at(Track where, const char* phase, const char* category, const std::string& name, int64_t time) const {
    return {{"ph", phase},          {"cat", category},     {"name", name},
            {"pid", where.process}, {"tid", where.thread}, {"ts", static_cast<double>(time - timeline_.start) / 1000}};
  }

  Json slice(Track where, const char* category, const std::string& name, int64_t from, int64_t until) const {
    Json event = at(where, "X", category, name, from);
    event["dur"] = static_cast<double>(std::max<int64_t>(until - from, 0)) / 1000;
    return event;
  }

  void put_instant(Track where, const char* category, const std::string& name, int64_t time, Json details) {
    Json event = at(where, "i", category, name, time);
    event["s"] = "t";
    event["args"] = std::move(details);
    put(event);
  }

  static Json details_of_frame(const TraceEvent& frame) {
    return {{"to_qp", hex(frame.qpn)}, {"psn", frame.number}, {"bytes", frame.bytes}};
  }

  void write_other(const TraceEvent& event) {
    switch (event.kind) {
      case TraceKind::kProcess: names_[{event.host, event.pid}] = text_of(event); return;
      case TraceKind::kDevice: devices_[{event.host, event.device}] = text_of(event); return;
      case TraceKind::kKey:
        return put_instant(track(event.host, 0, "keys"), "key", text_of(event) + (event.code != 0 ? " refused" : ""),
                           event.time,
                           {{"key", hex(event.number)},
                            {"address", hex(event.value)},
                            {"bytes", event.bytes},
                            {"qp", hex(event.qpn)}});
      case TraceKind::kCm:
        return put_instant(track(event.host, event.pid, "CM events"), "cm", name_in(kCmEventNames, event.code),
                           event.time, {{"id", event.value}, {"status", static_cast<int32_t>(event.number)}});
      case TraceKind::kFrameFault:
        return put_instant(device_track(event, "faults"), "fault",
                           name_in(ipc::kFrameKindNames, event.code) + " " + text_of(event), event.time,
                           details_of_frame(event));
      case TraceKind::kFault: {
        const auto rule = facts_.rules.find(event.number);
        return put_instant(track(event.host, event.pid, "faults"), "fault",
                           rule != facts_.rules.end() ? rule->second : fmt::format("rule {}", event.number), event.time,
                           {{"rule", event.number}, {"qp", hex(event.qpn)}});
      }
      default: return;
    }
  }

  void write_states(const Timeline::QpName& qp, const std::vector<const TraceEvent*>& states) {
    const Track where = qp_track(qp.first, qp.second, "state");
    for (size_t i = 0; i < states.size(); i++) {
      const TraceEvent& state = *states[i];
      Json event = slice(where, "qp", name_in(kStateNames, state.code), state.time,
                         i + 1 < states.size() ? states[i + 1]->time : timeline_.end);
      if (state.text[0] != '\0') event["args"]["cause"] = text_of(state);
      if ((state.value & IBV_QP_DEST_QPN) != 0) event["args"]["peer"] = hex(state.other);
      put(event);
    }
  }

  void write_request(const Request& request) {
    const TraceEvent& post = *request.post;
    const bool is_receive = post.code == ipc::kReceiveRequest;
    const int64_t completed = request.completed != 0 ? request.completed : timeline_.end;
    const int64_t end = request.poll != nullptr ? request.poll->time : completed;
    const std::string queue = post.other != 0 ? fmt::format("SRQ {}", post.other)
                                              : "QP " + hex(post.qpn) + (is_receive ? " receives" : " sends");
    const uint32_t lane = lanes_[{post.host, post.pid, queue}].take(post.time, end);
    const Track where = track(post.host, post.pid, lane == 0 ? queue : fmt::format("{} ({})", queue, lane + 1));

    Json whole = slice(where, "request", name_in(ipc::kRequestNames, post.code), post.time, end);
    whole["args"] = {{"wr_id", hex(post.value)},
                     {"bytes", is_receive && request.poll != nullptr ? request.poll->bytes : post.bytes},
                     {"status", request.poll != nullptr  ? status_name(request.poll->code)
                                : request.completed != 0 ? "unsignaled"
                                                         : "not polled"}};
    put(whole);
    const int64_t sent = request.sent != 0 ? std::min(request.sent, completed) : completed;
    put(slice(where, "step", "queued", post.time, sent));
    if (request.sent != 0) {
      Json wire = slice(where, "step", "on the wire", sent, completed);
      if (request.flow != 0) wire.update({{"bind_id", request.flow}, {"flow_out", true}});
      put(wire);
    }
    if (request.poll != nullptr) put(slice(where, "step", "in the CQ", completed, end));
  }

  // A frame is a slice of 1 ns, since arrows join only slices.
  void write_frame(const Frame& frame) {
    const TraceEvent& event = *frame.event;
    const bool out = event.kind == TraceKind::kFrameOut;
    Json json = slice(device_track(event, out ? "out" : "in"), "frame", name_in(ipc::kFrameKindNames, event.code),
                      event.time, event.time + 1);
    json["args"] = details_of_frame(event);
    if (frame.flow != 0)
      json.update({{"bind_id", frame.flow}, {"flow_in", !out || frame.begins_request}, {"flow_out", out}});
    put(json);
  }

  const Timeline& timeline_;
  const RunFacts& facts_;
  FILE* file_;
  bool first_ = true;
  uint32_t last_id_ = 0;
  std::map<std::pair<uint8_t, uint32_t>, uint32_t> processes_;
  std::map<std::pair<uint32_t, std::string>, uint32_t> threads_;
  std::map<std::pair<uint8_t, uint32_t>, std::string> names_, devices_;
  std::map<std::tuple<uint8_t, uint32_t, std::string>, Lanes> lanes_;
};

}  // namespace

void write_chrome_json(const Timeline& timeline, const RunFacts& facts, int fd, const std::string& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(fdopen(dup(fd), "w"), std::fclose);
  if (file) Writer(timeline, facts, file.get()).write();
  if (!file || std::fflush(file.get()) != 0 || std::ferror(file.get()) != 0)
    ipc::throw_errno("cannot write to " + path);
}

}  // namespace roced::tools::trace
