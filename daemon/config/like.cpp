#include "daemon/config/like.h"

#include <fmt/format.h>

#include <filesystem>
#include <map>
#include <sstream>

#include "daemon/config/config_text.h"
#include "ipc/socket.h"
#include "ipc/support/units.h"

namespace roced::config {
namespace {

using ipc::DeviceLimits;
using ipc::Quotas;

struct Limit {
  const char* field;  // as ibv_devinfo prints it
  uint64_t DeviceLimits::*member;
  const char* what;
  bool in_bytes = false;
};

constexpr std::array kLimits{
    Limit{"max_qp_wr", &DeviceLimits::max_qp_wr, "Requests in a send or receive queue"},
    Limit{"max_sge", &DeviceLimits::max_sge, "Buffers of a request"},
    Limit{"max_sge_rd", &DeviceLimits::max_sge_rd, "Buffers of a READ"},
    Limit{"max_inline_data", &DeviceLimits::max_inline_data, "Inline data of a request", true},
    Limit{"max_cqe", &DeviceLimits::max_cqe, "Completions in a CQ"},
    Limit{"max_srq_wr", &DeviceLimits::max_srq_wr, "Requests in an SRQ"},
    Limit{"max_srq_sge", &DeviceLimits::max_srq_sge, "Buffers of an SRQ's request"},
    Limit{"max_qp_rd_atom", &DeviceLimits::max_qp_rd_atom, "READs and atomics that a QP serves at once"},
    Limit{"max_qp_init_rd_atom", &DeviceLimits::max_qp_init_rd_atom, "READs and atomics that a QP has under way"},
    Limit{"max_mr_size", &DeviceLimits::max_mr_size, "The length of a region", true},
    Limit{"max_msg_sz", &DeviceLimits::max_msg_sz, "The length of a message", true},
};

void imitate_connectx(Config& config) {
  config.network.names = {"mlx5_0"};
  config.network.gid_table = net::GidTable::kMlx5;
  config.protection.limits = {.max_sge = 30,
                              .max_sge_rd = 30,
                              .max_cqe = ipc::kMaxCqDepth - 1,
                              .max_srq_wr = 32767,
                              .max_srq_sge = 31,
                              .max_qp_rd_atom = 16,
                              .max_qp_init_rd_atom = 16,
                              .max_msg_sz = 1U << 30,
                              .lacks = ipc::kSrqResize,
                              .queues = ipc::QueueRules::kConnectx};
}

void imitate_rxe(Config& config) {
  config.network.names = {"rxe0"};
  config.network.gid_table = net::GidTable::kRxe;
  config.protection.limits = {.max_inline_data = 512,
                              .max_cqe = 32767,
                              .max_srq_sge = 27,
                              .lacks = ipc::kXrc | ipc::kOnDemandPaging | ipc::kDeviceMemory};
}

// One device of a listing. Of a field that comes again, as each port's do, it keeps the first.
struct Listed {
  std::string name, text;
  std::map<std::string, std::string> fields;  // the first word of each value
};

// A field is the word before a colon, so a prompt, a mail's quoting or a log's time may come first on its line.
std::vector<Listed> devices_in(const std::string& text) {
  std::vector<Listed> devices;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    for (size_t colon = 0; (colon = line.find(':', colon)) != std::string::npos;) {
      const std::string_view before = std::string_view(line).substr(0, colon++);
      const std::string field(before.substr(before.find_last_not_of("abcdefghijklmnopqrstuvwxyz_") + 1));
      std::string value;
      std::istringstream(line.substr(colon)) >> value;
      if (field == "hca_id") devices.push_back({value, {}, {}});
      if (!devices.empty()) devices.back().fields.emplace(field, value);
    }
    if (!devices.empty()) devices.back().text += line + "\n";
  }
  return devices;
}

// `names` are in the order of the enum's values.
template <class Enum>
Enum parse_choice(const std::string& text, const std::vector<std::string>& names) {
  return static_cast<Enum>(std::ranges::find(names, one_of(text, names)) - names.begin());
}

ibv_mtu parse_mtu(const std::string& text) {
  const std::string bytes = one_of(text, {"256", "512", "1024", "2048", "4096"});
  return static_cast<ibv_mtu>(std::countr_zero(ipc::parse_number(bytes)) - 7);
}

void imitate(Config& config, const Listed& device) {
  const auto text_of = [&](const std::string& field) {
    const auto found = device.fields.find(field);
    if (found != device.fields.end()) return found->second;
    throw std::invalid_argument(device.name + " has no " + field + "; give the whole output of `ibv_devinfo -v`");
  };
  const auto number = [&](const std::string& field) {
    const std::string text = text_of(field);
    try {
      return ipc::parse_number(text);
    } catch (const std::invalid_argument& error) {
      throw std::invalid_argument(field + ": " + error.what());
    }
  };
  const bool rxe = number("vendor_id") == 0xFFFFFF || device.name.starts_with("rxe");
  const bool connectx =
      !device.name.starts_with("mlx4") && (device.name.starts_with("mlx5") || number("vendor_id") == 0x2C9);
  DeviceLimits& limits = config.protection.limits;
  limits.queues = ipc::QueueRules::kStrict;
  if (connectx) imitate_connectx(config);
  if (rxe) imitate_rxe(config);
  for (const Limit& limit : kLimits) {
    if (limit.member != &DeviceLimits::max_inline_data)  // which no device lists
      limits.*limit.member = std::min(number(limit.field), DeviceLimits{}.*limit.member);
  }
  for (const auto& [field, member] : {std::pair{"max_qp", &Quotas::qps},
                                      {"max_cq", &Quotas::cqs},
                                      {"max_srq", &Quotas::srqs},
                                      {"max_pd", &Quotas::pds},
                                      {"max_mr", &Quotas::keys},
                                      {"max_ah", &Quotas::address_handles}}) {
    config.protection.quotas.*member = std::min(number(field), Quotas{}.*member);
  }
  const uint64_t flags = number("device_cap_flags");
  const auto unless = [](bool present, ipc::Feature feature) { return present ? 0U : feature; };
  limits.lacks = unless(number("max_mw") != 0, ipc::kWindows) | unless((flags & IBV_DEVICE_XRC) != 0, ipc::kXrc) |
                 unless((flags & IBV_DEVICE_SRQ_RESIZE) != 0, ipc::kSrqResize) |
                 unless(text_of("atomic_cap") != "ATOMIC_NONE", ipc::kAtomics) |
                 unless(device.text.find("ODP_SUPPORT") != std::string::npos, ipc::kOnDemandPaging) |
                 unless(device.text.find("device memory") != std::string::npos, ipc::kDeviceMemory);
  config.network.largest_mtu = parse_mtu(text_of("active_mtu"));
}

void apply_like(Config& config, const std::string& what) {
  if (what == "connectx") return imitate_connectx(config);
  if (what == "rxe") return imitate_rxe(config);
  const std::string path = ipc::expand_home(what);
  if (std::error_code ignored; !std::filesystem::exists(path, ignored))
    throw std::invalid_argument("'" + what + "' is not connectx, rxe or a file with the output of `ibv_devinfo -v`");
  imitate_listing(config, read_pasted_text(path), path);
}

std::vector<std::string> parse_names(const std::string& text) {
  std::vector<std::string> names;
  std::istringstream list(text);
  for (std::string name; std::getline(list, name, ',');) names.emplace_back(trimmed(name));
  net::check_device_names(names);
  return names;
}

}  // namespace

void imitate_listing(Config& config, const std::string& text, const std::string& path) {
  std::vector<Listed> devices = devices_in(text);
  if (devices.empty()) throw std::invalid_argument(path + " has no hca_id; give the output of `ibv_devinfo -v`");
  const auto is_other = [](const Listed& device) { return device.text.find("Ethernet") == std::string::npos; };
  if (!std::ranges::all_of(devices, is_other)) std::erase_if(devices, is_other);
  try {
    imitate(config, devices.front());
    std::vector<std::string>& names = config.network.names = {};
    for (const Listed& device : devices) {
      if (names.size() < ipc::kMaxDevices && std::ranges::count(names, device.name) == 0) names.push_back(device.name);
    }
    net::check_device_names(names);
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(path + ": " + error.what());
  }
}

std::vector<Setting> device_settings() {
  using Type = Setting::Type;
  using Text = const std::string&;
  std::vector<Setting> rows{
      {kLikeSetting, Type::kText, "connectx|rxe|FILE", R"("connectx")",
       "Take the names, limits and queues of that device, or of a file from `ibv_devinfo -v`; the flags below win",
       apply_like},
      {"device-names", Type::kList, "LIST", R"(["rxe0", "rxe1"])",
       "The devices' names; further ones count on from the last (default roced0)",
       [](Config& config, Text text) { config.network.names = parse_names(text); }},
      {"gid-table", Type::kText, "compact|connectx|mlx5|rxe", R"("connectx")",
       "Where the IPv4 address is: at GID 0 (the default), 0 and 3, 2 and 3, or 1; also ROCED_GID_TABLE",
       [](Config& config, Text text) {
         config.network.gid_table = parse_choice<net::GidTable>(text, {"compact", "connectx", "mlx5", "rxe"});
       }},
      {"active-mtu", Type::kNumber, "BYTES", "1024",
       "The RoCE MTU of the pair, and the largest of any port (default 4096)",
       [](Config& config, Text text) { config.network.largest_mtu = parse_mtu(text); }},
      {"queue-rules", Type::kText, "own|strict|connectx", R"("strict")",
       "With strict, a request keeps its slot until it is polled; connectx adds that NIC's sizes (default own)",
       [](Config& config, Text text) {
         config.protection.limits.queues = parse_choice<ipc::QueueRules>(text, {"own", "strict", "connectx"});
       }},
  };
  for (const Limit& limit : kLimits) {
    std::string name = limit.field;
    std::ranges::replace(name, '_', '-');
    const uint64_t own = DeviceLimits{}.*limit.member;
    const std::string most = own <= UINT32_MAX ? std::to_string(own) : fmt::format("{:#x}", own);
    rows.push_back({name, Type::kNumber, limit.in_bytes ? "SIZE" : "N", "16",
                    fmt::format("{} (default {})", limit.what, most), [limit, most](Config& config, Text text) {
                      config.protection.limits.*limit.member =
                          between(text, limit.in_bytes ? ipc::parse_bytes : ipc::parse_number, "0", most);
                    }});
  }
  return rows;
}

}  // namespace roced::config
