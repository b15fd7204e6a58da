#include "daemon/net/dpdk/dpdk_needs.h"

#include <fcntl.h>
#include <rte_pci.h>
#include <rte_version.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/replace.hpp>
#include <filesystem>
#include <fstream>
#include <optional>
#include <sstream>

#include "ipc/support/fd.h"

namespace roced::net {
namespace {

namespace fs = std::filesystem;

std::string before_comma(const std::string& arguments) { return arguments.substr(0, arguments.find(',')); }

// Of the arguments "KEY=VALUE" after the name.
std::vector<std::string> values_of(const std::string& arguments, std::initializer_list<std::string_view> keys) {
  std::vector<std::string> values;
  std::istringstream words(arguments);
  for (std::string word; std::getline(words, word, ',');) {
    const size_t equals = word.find('=');
    if (equals != std::string::npos && std::ranges::count(keys, word.substr(0, equals)) != 0) {
      values.push_back(word.substr(equals + 1));
    }
  }
  return values;
}

std::optional<std::string> pci_name(const std::string& name) {
  rte_pci_addr address{};
  if (rte_pci_addr_parse(name.c_str(), &address) != 0) return std::nullopt;
  std::array<char, 32> text{};
  rte_pci_device_name(&address, text.data(), text.size());
  return text.data();
}

std::string link_target(const fs::path& link) {
  std::error_code ignored;
  return fs::read_symlink(link, ignored).filename();
}

size_t number_in(const fs::path& file) {
  size_t number = 0;
  std::ifstream(file) >> number;
  return number;
}

[[noreturn]] void refuse_held_device() {
  throw ipc::Error(EBUSY, "another process, such as another roced, has the device; stop that one first");
}

// UIO lets a second process take a device from under the first. So daemons lock one of its files, for as long as they
// live. Only root can open this one, and only writing to it would do anything.
void lock_uio_device(const fs::path& folder) {
  const int lock = open((folder / "rescan").c_str(), O_WRONLY | O_CLOEXEC);
  if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) refuse_held_device();
}

void check_pci_device(const std::string& name) {
  const fs::path folder = "/sys/bus/pci/devices/" + name;
  ipc::require(access(folder.c_str(), F_OK) == 0, ENODEV, "there is no such PCI device; `lspci -D` lists them");
  const std::string driver = link_target(folder / "driver");
  if (driver == "vfio-pci") {
    const std::string group = link_target(folder / "iommu_group");
    for (const char* prefix : {"/dev/vfio/", "/dev/vfio/noiommu-"}) {
      // A group can be open only once.
      const ipc::Fd opened(open((prefix + group).c_str(), O_RDWR | O_CLOEXEC));
      if (opened) return;
      if (errno == EBUSY) refuse_held_device();
    }
    throw ipc::Error(EACCES, "this user cannot open /dev/vfio/" + group + "; run as root, or change that file's owner");
  }
  if (driver == "uio_pci_generic" || driver == "igb_uio") {
    ipc::require(geteuid() == 0, EACCES, "a UIO driver needs root; run as root, or bind the device to vfio-pci");
    return lock_uio_device(folder);
  }
  if (driver.starts_with("mlx") || driver == "mana") return;  // these share the device with the kernel
  throw ipc::Error(ENODEV, "the device is bound to " + (driver.empty() ? "no driver" : "the kernel's " + driver) +
                               "; run `dpdk-devbind.py -b vfio-pci " + name + "`, or share it with --interface");
}

}  // namespace

std::string device_name(const std::string& arguments) {
  const std::string name = before_comma(arguments);
  if (const std::optional<std::string> pci = pci_name(name)) return *pci;
  const std::string on_bus = name.substr(name.find(':') + 1);  // as in "vmbus:ID"
  return pci_name(on_bus).value_or(on_bus);
}

bool is_virtual(const std::string& arguments) {
  return arguments.starts_with("vdev:") || before_comma(arguments).find(':') == std::string::npos;
}

// A vhost back end maps the buffers, so they must be in files.
bool needs_hugepages(const std::string& arguments) {
  return !is_virtual(arguments) || !pci_devices_of(arguments).empty() ||
         device_name(arguments).find("virtio_user") != std::string::npos;
}

std::vector<std::string> pci_devices_of(const std::string& arguments) {
  std::vector<std::string> addresses;
  for (const std::string& name :
       is_virtual(arguments) ? values_of(arguments, {"slave", "member"}) : std::vector{device_name(arguments)}) {
    if (const std::optional<std::string> pci = pci_name(name)) addresses.push_back(*pci);
  }
  return addresses;
}

std::string in_own_words(const std::string& arguments) {
  const bool renamed = RTE_VERSION >= RTE_VERSION_NUM(23, 11, 0, 0);
  if (device_name(arguments).find("bond") == std::string::npos) return arguments;
  return boost::replace_all_copy(arguments, renamed ? ",slave=" : ",member=", renamed ? ",member=" : ",slave=");
}

void remove_stale_socket(const std::string& arguments) {
  const auto is = [&](const char* kind) { return device_name(arguments).find(kind) != std::string::npos; };
  const auto has = [&](std::string_view key, const char* value) {
    return std::ranges::count(values_of(arguments, {key}), value) != 0;
  };
  const char* key = is("vhost") && !has("client", "1")                                     ? "iface"
                    : is("virtio_user") && has("server", "1")                              ? "path"
                    : is("memif") && has("role", "server") && has("socket-abstract", "no") ? "socket"
                                                                                           : nullptr;
  if (key == nullptr) return;
  for (const std::string& path : values_of(arguments, {key})) {
    sockaddr_un address{AF_UNIX, {}};
    std::error_code ignored;
    if (path.size() >= sizeof address.sun_path || !fs::is_socket(fs::symlink_status(path, ignored))) continue;
    path.copy(static_cast<char*>(address.sun_path), path.size());
    // A live listener is of another type, so it gives another error and notices nothing.
    const ipc::Fd probe = ipc::Fd::checked(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0), "socket");
    const bool stale =
        connect(probe.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0 && errno == ECONNREFUSED;
    if (!stale)
      throw ipc::Error(EADDRINUSE, "another program listens on " + path + "; stop it, or choose another path");
    unlink(path.c_str());
  }
}

void check_device(const std::string& arguments) {
  for (const std::string& address : pci_devices_of(arguments)) {
    try {
      check_pci_device(address);
    } catch (const ipc::Error& error) {
      throw ipc::Error(error.code(), (is_virtual(arguments) ? address + ": " : "") + error.what());
    }
  }
}

void check_hugepages(size_t megabytes) {
  size_t kilobytes = 0;
  std::error_code ignored;
  for (const fs::directory_entry& size : fs::directory_iterator("/sys/kernel/mm/hugepages", ignored)) {
    const std::string name = size.path().filename();  // as in "hugepages-2048kB"
    kilobytes += number_in(size.path() / "free_hugepages") * std::stoul(name.substr(name.find('-') + 1));
  }
  if (kilobytes / 1024 >= megabytes) return;
  const size_t pages = number_in("/proc/sys/vm/nr_hugepages") + (megabytes + 1) / 2;
  throw ipc::Error(ENOMEM, "it needs " + std::to_string(megabytes) + " MiB of hugepages, and " +
                               std::to_string(kilobytes / 1024) +
                               " are free; run `sysctl vm.nr_hugepages=" + std::to_string(pages) + "`");
}

}  // namespace roced::net
