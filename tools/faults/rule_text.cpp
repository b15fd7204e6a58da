#include "tools/faults/rule_text.h"

#include <fmt/ranges.h>

#include <boost/algorithm/string.hpp>
#include <map>
#include <set>

#include "ipc/support/printable.h"
#include "ipc/support/suggest.h"
#include "ipc/support/units.h"

namespace roced::tools {
namespace {

using ipc::Rule;
using Subject = Rule::Subject;
using Effect = Rule::Effect;
using Names = std::map<std::string, uint32_t>;
using Text = const std::string&;

void insist(bool condition, Text complaint) {
  if (!condition) throw std::invalid_argument(complaint);
}

// `prefix` is how the constant's name in C begins.
uint32_t look_up(const Names& names, Text text, Text what, Text prefix = "") {
  std::string key = boost::to_lower_copy(text);
  if (key.starts_with(prefix)) key.erase(0, prefix.size());
  if (const auto found = names.find(key); found != names.end()) return found->second;
  constexpr size_t kMostListed = 30;
  std::vector<std::string> choices;
  for (const auto& [name, value] : names) choices.push_back(name);
  const std::optional<std::string> meant = ipc::nearest(key, choices);
  throw std::invalid_argument(fmt::format("'{}' is no {}{}", ipc::printable(text), what,
                                          meant ? "; did you mean " + *meant + "?"
                                          : choices.size() <= kMostListed
                                              ? fmt::format("; choose from {}", fmt::join(choices, ", "))
                                              : ""));
}

Names calls() {
  Names names{{"any", Rule::kAny}};
  for (uint32_t number = 0; number < ipc::kCalls.size(); number++) {
    std::vector<std::string> all;
    boost::split(all, fmt::format("{} {}", ipc::kCalls[number].name, ipc::kCalls[number].other_names),
                 boost::is_space());
    for (Text name : all) names.emplace(name, number);
  }
  names.erase("");
  return names;
}

template <size_t count>
Names bits_named(const std::array<const char*, count>& list) {
  Names names;
  for (uint32_t bit = 0; bit < count; bit++) names[list[bit]] = 1U << bit;
  return names;
}

// A plain name covers its variants too.
Names requests() {
  Names names = bits_named(ipc::kRequestNames);
  names["send"] |= names["send_imm"] | names["send_inv"];
  names["write"] |= names["write_imm"];
  names["read"] |= names["read_inv"];
  names["atomic"] = names["cmp_swap"] | names["fetch_add"];
  names["any"] = names["recv"] - 1;
  return names;
}

Names frames() {
  Names names = bits_named(ipc::kFrameKindNames);
  names["cm"] = names["other"] - names["cm_req"];
  names.erase("other");
  names["any"] = Rule::kAny;
  return names;
}

// The place of each is its ibv_wc_status.
constexpr std::array kStatusNames{"success",          "loc_len_err",       "loc_qp_op_err",     "loc_eec_op_err",
                                  "loc_prot_err",     "wr_flush_err",      "mw_bind_err",       "bad_resp_err",
                                  "loc_access_err",   "rem_inv_req_err",   "rem_access_err",    "rem_op_err",
                                  "retry_exc_err",    "rnr_retry_exc_err", "loc_rdd_viol_err",  "rem_inv_rd_req_err",
                                  "rem_abort_err",    "inv_eecn_err",      "inv_eec_state_err", "fatal_err",
                                  "resp_timeout_err", "general_err"};
static_assert(kStatusNames.size() == IBV_WC_GENERAL_ERR + 1);

Names statuses() {
  Names names;
  for (const ibv_wc_status status : ipc::kMarkStatuses) names[status_name(status)] = status;
  return names;
}

Names events() {
  return {{"qp_fatal", IBV_EVENT_QP_FATAL},
          {"qp_req_err", IBV_EVENT_QP_REQ_ERR},
          {"qp_access_err", IBV_EVENT_QP_ACCESS_ERR},
          {"cq_err", IBV_EVENT_CQ_ERR},
          {"srq_err", IBV_EVENT_SRQ_ERR},
          {"srq_limit_reached", IBV_EVENT_SRQ_LIMIT_REACHED},
          {"device_fatal", IBV_EVENT_DEVICE_FATAL},
          {"port_err", IBV_EVENT_PORT_ERR},
          {"port_active", IBV_EVENT_PORT_ACTIVE},
          {"gid_change", IBV_EVENT_GID_CHANGE},
          {"pkey_change", IBV_EVENT_PKEY_CHANGE},
          {"lid_change", IBV_EVENT_LID_CHANGE},
          {"sm_change", IBV_EVENT_SM_CHANGE},
          {"client_reregister", IBV_EVENT_CLIENT_REREGISTER}};
}

uint64_t positive(Text text, uint64_t most = UINT64_MAX) {
  const uint64_t number = ipc::parse_number(text);
  insist(number >= 1, "it counts from 1");
  insist(number <= most, fmt::format("it is at most {}", most));
  return number;
}

bool is_number(Text text) { return std::ranges::all_of(text, boost::is_digit()); }

uint32_t parse_errno(Text text) {
#define ROCED_ERRNO(name) \
  { #name, name }
  static const Names upper{
      ROCED_ERRNO(EPERM),        ROCED_ERRNO(ENOENT),       ROCED_ERRNO(EINTR),           ROCED_ERRNO(EIO),
      ROCED_ERRNO(ENXIO),        ROCED_ERRNO(E2BIG),        ROCED_ERRNO(EBADF),           ROCED_ERRNO(EAGAIN),
      ROCED_ERRNO(EWOULDBLOCK),  ROCED_ERRNO(ENOMEM),       ROCED_ERRNO(EACCES),          ROCED_ERRNO(EFAULT),
      ROCED_ERRNO(EBUSY),        ROCED_ERRNO(EEXIST),       ROCED_ERRNO(ENODEV),          ROCED_ERRNO(EINVAL),
      ROCED_ERRNO(ENFILE),       ROCED_ERRNO(EMFILE),       ROCED_ERRNO(ENOSPC),          ROCED_ERRNO(EPIPE),
      ROCED_ERRNO(ERANGE),       ROCED_ERRNO(ENOSYS),       ROCED_ERRNO(ENODATA),         ROCED_ERRNO(EPROTO),
      ROCED_ERRNO(EOVERFLOW),    ROCED_ERRNO(EMSGSIZE),     ROCED_ERRNO(EPROTONOSUPPORT), ROCED_ERRNO(EOPNOTSUPP),
      ROCED_ERRNO(ENOTSUP),      ROCED_ERRNO(EAFNOSUPPORT), ROCED_ERRNO(EADDRINUSE),      ROCED_ERRNO(EADDRNOTAVAIL),
      ROCED_ERRNO(ENETDOWN),     ROCED_ERRNO(ENETUNREACH),  ROCED_ERRNO(ECONNABORTED),    ROCED_ERRNO(ECONNRESET),
      ROCED_ERRNO(ENOBUFS),      ROCED_ERRNO(ENOTCONN),     ROCED_ERRNO(ETIMEDOUT),       ROCED_ERRNO(ECONNREFUSED),
      ROCED_ERRNO(EHOSTUNREACH), ROCED_ERRNO(EREMOTEIO)};
#undef ROCED_ERRNO
  constexpr uint64_t kMostErrno = 4095;
  if (is_number(text)) return positive(text, kMostErrno);
  Names lower;
  for (const auto& [name, number] : upper) lower[boost::to_lower_copy(name)] = number;
  return look_up(lower, text, "errno that is known by name here, but a number will do");
}

class RuleParser {
 public:
  ParsedRule parse(Text text) {
    insist(text.size() < rule_.text.size(), "it is longer than 255 bytes");
    text.copy(rule_.text.data(), text.size());
    std::vector<std::string> parts;
    boost::split(parts, text, boost::is_any_of(","));
    for (Text part : parts) {
      if (!boost::trim_copy(part).empty()) take(part);
    }
    check_effect();
    check_selection();
    return parsed_;
  }

 private:
  void take(Text part) {
    const size_t equals = part.find('=');
    const std::string word = boost::replace_all_copy(boost::trim_copy(part.substr(0, equals)), "_", "-");
    const std::string value = equals == std::string::npos ? "" : boost::trim_copy(part.substr(equals + 1));
    Names keys;
    for (uint32_t row = 0; row < rows_.size(); row++) keys[rows_[row].key] = row;
    const Row& row = rows_[look_up(keys, word, "part of a rule")];
    insist(given_.insert(row.key).second, row.key + " is given twice");
    insist(row.example != nullptr || equals == std::string::npos, row.key + " takes no value");
    if (row.example != nullptr && value.empty() && (row.key != "hold" || equals != std::string::npos))
      throw std::invalid_argument(fmt::format("{0} needs a value, as in {0}={1}", row.key, row.example));
    try {
      row.apply(value);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(row.key + ": " + error.what());
    }
  }

  void set_subject(Subject subject, uint32_t kinds) {
    insist(rule_.subject == Subject::kTime, "a rule has only one of call, request and frame");
    rule_.subject = subject;
    rule_.kinds = kinds;
  }

  void set_effect(Effect effect, uint32_t code = 0) {
    insist(!std::exchange(has_effect_, true), "a rule has only one effect");
    rule_.effect = effect;
    rule_.code = code;
  }

  void set_process(Text text) {
    if (!is_number(text)) {
      text.copy(rule_.process.data(), rule_.process.size() - 1);  // as much as Linux keeps
      return insist(text.find('/') == std::string::npos, "give the program's name without its folder");
    }
    rule_.pid = positive(text, INT32_MAX);
  }

  void set_qp(Text text) {
    constexpr uint64_t kLeastQpn = 0x11;
    rule_.qpn = positive(text, 0xFFFFFF);
    insist(rule_.qpn >= kLeastQpn, "that is no QP's number; for a process's first QP, write nth-qp=1");
  }

  void check_effect() const {
    const auto require_effect = [&](std::initializer_list<Effect> allowed, Text advice) {
      insist(has_effect_ && std::ranges::count(allowed, rule_.effect) != 0, advice);
    };
    using enum Rule::Effect;
    switch (rule_.subject) {
      case Subject::kCall: return require_effect({kErrno, kEvent, kCount}, "a call needs errno=, event= or count");
      case Subject::kFrame:
        insist(rule_.nanoseconds <= ipc::Faults::kLongestDelayNs, "the delay is at most 10s");
        return require_effect({kDrop, kDuplicate, kCorrupt, kDelay, kCount},
                              "a frame needs drop, duplicate, corrupt, delay= or count");
      case Subject::kTime:
        return require_effect({kEvent}, "say what it matches, with call=, request= or frame=; or give only event=");
      case Subject::kRequest: break;
    }
    require_effect({kStatus, kHold, kEvent, kCount}, "a request needs status=, hold, event= or count");
    if (!rule_.covers(Subject::kRequest, ipc::kReceiveRequest)) return;
    insist(rule_.effect != kHold, "a receive cannot be held; hold the peer's send");
    insist(rule_.effect != kStatus || rule_.code == IBV_WC_LOC_LEN_ERR || rule_.code == IBV_WC_LOC_PROT_ERR,
           "a receive can fail only with loc_len_err or loc_prot_err");
  }

  void check_selection() {
    const bool on_time = rule_.subject == Subject::kTime;
    insist(on_time || !given_.contains("after"), "after= is only for an event with no call= or request=");
    for (const char* key : {"nth", "every", "times", "probability"})
      insist(!on_time || !given_.contains(key), std::string(key) + "= needs call=, request= or frame=");
    if (!given_.contains("every") && given_.contains("nth")) rule_.every = 0;
    if (given_.contains("every") && !given_.contains("nth")) rule_.first = rule_.every;
    const bool of_port =
        rule_.effect == Effect::kEvent && (rule_.code == IBV_EVENT_PORT_ERR || rule_.code == IBV_EVENT_PORT_ACTIVE);
    const bool of_cm = rule_.subject == Subject::kFrame && (rule_.kinds & ~frames()["cm"]) == 0;
    insist(!((on_time && of_port) || of_cm) || !(rule_.names_process() || rule_.names_qp()),
           of_cm ? "CM messages belong to no process or QP; name a host or a device"
                 : "a port belongs to no process or QP; name a host or a device");
  }

  struct Row {
    std::string key;
    const char* example;  // null if it takes no value
    std::function<void(Text)> apply;
  };

  ParsedRule parsed_;
  Rule& rule_ = parsed_.rule;
  std::set<std::string> given_;
  bool has_effect_ = false;
  const std::vector<Row> rows_{
      {"call", "ibv_reg_mr",
       [this](Text text) { set_subject(Subject::kCall, look_up(calls(), text, "call that can fail")); }},
      {"request", "write",
       [this](Text text) { set_subject(Subject::kRequest, look_up(requests(), text, "kind of request")); }},
      {"frame", "ack", [this](Text text) { set_subject(Subject::kFrame, look_up(frames(), text, "kind of frame")); }},
      {"host", "node1", [this](Text text) { parsed_.host = text; }},
      {"device", "roced0", [this](Text text) { parsed_.device = text; }},
      {"process", "my-server", [this](Text text) { set_process(text); }},
      {"nth-process", "2", [this](Text text) { rule_.nth_process = positive(text, UINT32_MAX); }},
      {"qp", "0x1a2b3c", [this](Text text) { set_qp(text); }},
      {"nth-qp", "2", [this](Text text) { rule_.nth_qp = positive(text, UINT32_MAX); }},
      {"nth", "3", [this](Text text) { rule_.first = positive(text); }},
      {"every", "10", [this](Text text) { rule_.every = positive(text); }},
      {"times", "2", [this](Text text) { rule_.times = positive(text); }},
      {"probability", "1%", [this](Text text) { rule_.probability = ipc::parse_probability(text); }},
      {"seed", "7", [this](Text text) { parsed_.seed = ipc::parse_number(text); }},
      {"after", "2s", [this](Text text) { rule_.nanoseconds = ipc::parse_nanoseconds(text); }},
      {"errno", "ENOMEM", [this](Text text) { set_effect(Effect::kErrno, parse_errno(text)); }},
      {"status", "rem_access_err",
       [this](Text text) {
         set_effect(Effect::kStatus, look_up(statuses(), text, "status that a request can fail with", "ibv_wc_"));
       }},
      {"event", "qp_fatal",
       [this](Text text) {
         set_effect(Effect::kEvent, look_up(events(), text, "event that can be raised", "ibv_event_"));
       }},
      {"hold", "600ms",
       [this](Text text) {
         set_effect(Effect::kHold);
         rule_.nanoseconds = text.empty() ? Rule::kUntilReleased : ipc::parse_nanoseconds(text);
       }},
      {"delay", "5ms",
       [this](Text text) {
         set_effect(Effect::kDelay);
         rule_.nanoseconds = ipc::parse_nanoseconds(text);
       }},
      {"drop", nullptr, [this](Text /*text*/) { set_effect(Effect::kDrop); }},
      {"duplicate", nullptr, [this](Text /*text*/) { set_effect(Effect::kDuplicate); }},
      {"corrupt", nullptr, [this](Text /*text*/) { set_effect(Effect::kCorrupt); }},
      {"count", nullptr, [this](Text /*text*/) { set_effect(Effect::kCount); }},
  };
};

}  // namespace

ParsedRule parse_rule(const std::string& text) {
  try {
    return RuleParser().parse(text);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument("the rule '" + ipc::printable(text) + "': " + error.what());
  }
}

void install_rule(ipc::Connection& daemon, const std::string& host, const ParsedRule& parsed, uint32_t id,
                  uint64_t seed) {
  if (!parsed.host.empty() && parsed.host != host) return;
  ipc::AddRule request{{}, parsed.rule};
  request.rule.id = id;
  request.rule.seed = parsed.seed.value_or(seed);
  try {
    if (!parsed.device.empty()) request.rule.device = daemon.device_named(parsed.device);
  } catch (const ipc::Error& error) {
    throw std::invalid_argument("the rule '" + ipc::printable(parsed.rule.text.data()) + "': " + error.what());
  }
  daemon.call(request);
}

std::string status_name(uint32_t status) {
  return status < kStatusNames.size() ? kStatusNames[status] : std::to_string(status);
}

}  // namespace roced::tools
