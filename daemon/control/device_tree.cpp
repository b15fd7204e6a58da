#include "daemon/control/device_tree.h"

#include <net/if.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <fstream>

#include "daemon/control/devices.h"
#include "daemon/wire/gid_text.h"
#include "ipc/device_tree.h"

namespace roced::control {
namespace {

namespace fs = std::filesystem;
using TreeFiles = std::map<std::string, std::string>;

// As in 0000:0000:0000:0000.
std::string in_fours(std::span<const uint8_t> bytes) {
  std::string text;
  for (size_t i = 0; i < bytes.size(); i += 2) {
    text += fmt::format("{}{:02x}{:02x}", i == 0 ? "" : ":", bytes[i], bytes[i + 1]);
  }
  return text;
}

std::string every_cpu() {
  const long count = std::max(1L, sysconf(_SC_NPROCESSORS_CONF));
  std::string mask = fmt::format("{:x}", ~0U >> (-count & 31));
  for (long word = 1; word < (count + 31) / 32; word++) mask += ",ffffffff";
  return mask;
}

// NCCL takes devices whose addresses differ only after the bus for ports of one NIC.
std::string pci_address(const net::Device& device) {
  return fmt::format("{}:{:02x}:00.0", ipc::kPciDomain, device.number + 1);
}

std::string pci_folder(const net::Device& device) {
  return fmt::format("devices/pci{}:{:02x}/{}", ipc::kPciDomain, device.number + 1, pci_address(device));
}

std::string device_folder(const net::Device& device) { return pci_folder(device) + "/infiniband/" + device.name; }

void describe_device(TreeFiles& files, const net::Device& device, bool up, const std::vector<CounterFile>& counters) {
  const auto add = [&](const std::string& name, const std::string& text) {
    files["sys/" + device_folder(device) + "/" + name] = text + "\n";
  };
  const auto add_to_pci = [&](const std::string& name, const std::string& text) {
    files["sys/" + pci_folder(device) + "/" + name] = text + "\n";
  };
  const std::string guid = in_fours(std::bit_cast<std::array<uint8_t, 8>>(device.guid));
  add("node_type", "1: CA");
  add("node_guid", guid);
  add("sys_image_guid", guid);
  add("node_desc", "Roced");
  add("fw_ver", ROCED_VERSION);
  add("hca_type", "Roced");
  add("hw_rev", "0");
  add("board_id", "Roced");
  add_to_pci("numa_node", "-1");
  add_to_pci("local_cpus", every_cpu());
  add_to_pci("local_cpulist", fmt::format("0-{}", std::max(1L, sysconf(_SC_NPROCESSORS_CONF)) - 1));
  add_to_pci("uevent", "PCI_SLOT_NAME=" + pci_address(device));
  if (!device.netdev.empty()) {
    add_to_pci("net/" + device.netdev + "/ifindex", std::to_string(device.ifindex));
    add("ports/1/net/" + device.netdev + "/ifindex", std::to_string(device.ifindex));
  }
  add("ports/1/state", up ? "4: ACTIVE" : "1: DOWN");
  add("ports/1/phys_state", up ? "5: LinkUp" : "3: Disabled");
  add("ports/1/link_layer", "Ethernet");
  add("ports/1/rate", fmt::format("{:g} Gb/sec ({})", device.mbps / 1000.0, ipc::link_rate(device.mbps).name));
  add("ports/1/cap_mask", fmt::format("{:#010x}", uint32_t{IBV_PORT_IP_BASED_GIDS | IBV_PORT_CM_SUP}));
  add("ports/1/lid", "0x0");
  add("ports/1/sm_lid", "0x0");
  add("ports/1/sm_sl", "0");
  add("ports/1/lid_mask_count", "0");
  for (const auto& [name, count] : counters) add(std::string("ports/1/") + name, std::to_string(count));
  add("ports/1/pkeys/0", "0xffff");
  for (size_t index = 0; index < device.gids.size(); index++) {
    const wire::Gid& gid = device.gids[index];
    add(fmt::format("ports/1/gids/{}", index), in_fours(gid.bytes));
    if (gid.empty()) continue;
    add(fmt::format("ports/1/gid_attrs/types/{}", index), "RoCE v2");
    if (!device.netdev.empty()) add(fmt::format("ports/1/gid_attrs/ndevs/{}", index), device.netdev);
    if ((device.netdev.empty() || device.netdev == "lo") && device.index_of(gid) == index) {
      files[ipc::kUnlistedAddresses] += device.name.substr(0, IFNAMSIZ - 1) + " " + to_text(gid) + "\n";
    }
  }
  files["sys/class/infiniband_verbs/" + device.name + "/ibdev"] = device.name + "\n";
}

}  // namespace

DeviceTree::DeviceTree(const Devices& devices, const std::string& socket)
    : devices_(devices), root_(socket + ipc::kDeviceTreeSuffix) {}

DeviceTree::~DeviceTree() {
  std::error_code ignored;
  if (created_) fs::remove_all(root_, ignored);
}

// Only a folder that we have just made is written in, and only one of our own user's is cleared away for it.
void DeviceTree::create() {
  struct stat left {};
  if (lstat(root_.c_str(), &left) == 0 && left.st_uid == geteuid()) fs::remove_all(root_);
  if (mkdir(root_.c_str(), 0755) != 0) {
    throw fs::filesystem_error("cannot make a folder", root_, std::error_code(errno, std::generic_category()));
  }
  created_ = true;
  fs::permissions(root_, fs::perms(0755));
  const auto link = [&](const fs::path& name, const fs::path& target) {
    make_folder(name.parent_path());
    fs::create_symlink(target, root_ / name);
  };
  const fs::path own = ipc::kOwnDevices;
  for (const net::Device& device : devices_.all()) {
    link("sys/" + device_folder(device) + "/device", "../../../" + pci_address(device));
    link("sys/bus/pci/devices/" + pci_address(device), "../../../" + pci_folder(device));
    for (const fs::path& top : {fs::path(), own}) {
      link(top / "sys/class/infiniband" / device.name, "../../" + device_folder(device));
      link(top / "dev/infiniband" / device.name, "/dev/null");  // UCX wants a character device that it could use
    }
  }
  link(own / "sys/devices", "../../sys/devices");
  link(own / "sys/class/infiniband_verbs", "../../../sys/class/infiniband_verbs");
  // Real devices stay in the listings that we take over.
  for (const char* listing : {"sys/class/infiniband", "dev/infiniband"}) {
    std::error_code none;
    for (const fs::directory_entry& real : fs::directory_iterator(fs::path("/") / listing, none)) {
      const fs::path name = listing / real.path().filename();
      if (!fs::is_symlink(root_ / name)) link(name, real.path());
    }
  }
}

// The first call makes the folder, since the daemon may change its user once the ports are open.
void DeviceTree::update() {
  try {
    if (!created_) create();
  } catch (const fs::filesystem_error& error) {
    return spdlog::warn("programs that look in sysfs will not find the devices: {}", error.what());
  }
  TreeFiles wanted;
  for (const net::Device& device : devices_.all()) {
    Link& link = links_[device.number];
    if (std::exchange(link.up, devices_.is_up(device)) && !link.up) link.times_down++;
    describe_device(wanted, device, link.up, counter_files(counters_[device.number], link.times_down));
  }
  try {
    for (const auto& [name, text] : files_) {
      if (wanted.contains(name)) continue;
      fs::remove(root_ / name);
      if (const fs::path folder = (root_ / name).parent_path(); fs::is_empty(folder)) fs::remove(folder);
    }
    for (const auto& [name, text] : wanted) {
      if (const auto old = files_.find(name); old == files_.end() || old->second != text) write(name, text);
    }
    files_ = std::move(wanted);
  } catch (const fs::filesystem_error& error) {
    spdlog::warn("what programs find in sysfs is out of date: {}", error.what());
    files_.clear();
  }
}

void DeviceTree::update(const AllCounters& counters) {
  if (std::exchange(counters_, counters) != counters && !files_.empty()) update();
}

// Like sysfs, it is readable by all and writable by no other, whatever the umask.
void DeviceTree::make_folder(const fs::path& folder) const {
  fs::path path = root_;
  for (const fs::path& part : folder) {
    path /= part;
    if (mkdir(path.c_str(), 0755) == 0) fs::permissions(path, fs::perms(0755));
  }
}

void DeviceTree::write(const std::string& name, const std::string& text) const {
  const fs::path draft = root_ / "draft";
  make_folder(fs::path(name).parent_path());
  if (!(std::ofstream(draft) << text << std::flush)) {
    throw fs::filesystem_error("cannot write", draft, std::error_code(errno, std::generic_category()));
  }
  fs::permissions(draft, fs::perms(0444));
  fs::rename(draft, root_ / name);
}

}  // namespace roced::control
