// Listing, opening and closing devices.
#include <fcntl.h>

#include "ipc/device_tree.h"
#include "ipc/import_messages.h"
#include "lib/check/check.h"
#include "lib/objects/context.h"
#include "lib/objects/rules.h"

using namespace roced;
using namespace roced::lib;

namespace {

Device& device_for(const std::string& socket, uint32_t number, const ipc::DeviceInfo& info) {
  // Only ever grows, and without a lock, so that a fork at any moment leaves it whole.
  struct Node : Device {
    Node* next = nullptr;
  };
  static std::atomic<Node*> known = nullptr;
  for (Node* node = known; node != nullptr; node = node->next) {
    if (node->socket == socket && node->number == number && std::string_view(node->name) == info.name.data())
      return *node;
  }
  auto* node = new Node();
  node->_ops._dummy1 = device_marker;
  node->node_type = IBV_NODE_CA;
  node->transport_type = IBV_TRANSPORT_IB;
  std::ranges::copy(info.name, node->name);
  std::ranges::copy(info.name, node->dev_name);
  std::snprintf(node->ibdev_path, sizeof node->ibdev_path, "/sys/class/infiniband/%s", info.name.data());
  std::snprintf(node->dev_path, sizeof node->dev_path, "/sys/class/infiniband_verbs/%s", info.name.data());
  node->socket = socket;
  node->number = number;
  node->next = known;
  mark_written(node);
  while (!known.compare_exchange_weak(node->next, node)) {
  }
  return *node;
}

std::vector<ibv_device*> our_devices() {
  const std::string socket = ipc::find_socket_path();
  ipc::Connection daemon(socket);
  watch_rules(daemon, socket);
  std::vector<ibv_device*> devices;
  for (uint32_t number = 0; number < daemon.welcome().device_count; number++) {
    const ipc::DeviceInfo& info = daemon.welcome().devices[number];
    Device& device = device_for(socket, number, info);
    device.guid = info.guid;
    devices.push_back(&device);
  }
  return devices;
}

std::unique_ptr<Context> open_context(ibv_device* device) {
  auto context = std::make_unique<Context>(*static_cast<Device*>(device));
  check::watch(*context);
  mark_written(context.get());
  return context;
}

// On success the context owns the descriptor.
ibv_context* import_device(int cmd_fd) {
  const std::array sent{cmd_fd};
  const uint32_t number = ipc::Connection(ipc::find_socket_path()).call(ipc::ImportContext{}, sent).value;
  const std::vector<ibv_device*> devices = our_devices();
  ipc::require(number < devices.size(), ENODEV, "the daemon no longer has this device");
  std::unique_ptr<Context> context = open_context(devices[number]);
  context->daemon().call(ipc::ImportContext{}, sent);
  context->imported_from = ipc::Fd(context->context.cmd_fd = cmd_fd);
  return &context.release()->context;
}

}  // namespace

// Ours come first, so that programs use them by default. The slot before the list holds the system's own list.
ROCED_EXPORT ibv_device** ibv_get_device_list(int* count) {
  return or_null([&]() -> ibv_device** {
    std::vector<ibv_device*> devices;
    // Finding the devices also finds the rules.
    if (errno_of([&] { devices = our_devices(); }, tell_user) == 0) {
      ROCED_MAY_FAIL(ibv_get_device_list, static_cast<ibv_device*>(nullptr), nullptr);
    }
    int foreign_count = 0;
    ibv_device** foreign = ipc::hides_real_devices() ? nullptr : ROCED_SYSTEM(ibv_get_device_list)(&foreign_count);
    // One that has the name of one of ours could not be told from it.
    for (ibv_device* real : std::span(foreign, foreign != nullptr ? foreign_count : 0)) {
      if (std::ranges::none_of(devices, [&](const ibv_device* one) { return std::strcmp(one->name, real->name) == 0; }))
        devices.push_back(real);
    }

    auto** list = new ibv_device*[devices.size() + 2]();
    list[0] = reinterpret_cast<ibv_device*>(foreign);
    std::ranges::copy(devices, list + 1);
    mark_written(list, devices.size() + 2);
    if (count != nullptr) mark_written(&(*count = static_cast<int>(devices.size())));
    return list + 1;
  });
}

ROCED_EXPORT void ibv_free_device_list(ibv_device** list) {
  if (list == nullptr) return;
  if (list[-1] != nullptr) ROCED_SYSTEM(ibv_free_device_list)(reinterpret_cast<ibv_device**>(list[-1]));
  delete[](list - 1);
}

ROCED_EXPORT const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ROCED_EXPORT __be64 ibv_get_device_guid(ibv_device* device) {
  ROCED_FORWARD(device, ibv_get_device_guid, device);
  return static_cast<Device*>(device)->guid;
}

// The index is the kernel's, by which programs such as UCX ask it about the device over netlink. -1 says there is none.
ROCED_EXPORT int ibv_get_device_index(ibv_device* device) {
  ROCED_FORWARD(device, ibv_get_device_index, device);
  return -1;
}

ROCED_EXPORT ibv_context* ibv_open_device(ibv_device* device) {
  ROCED_FORWARD(device, ibv_open_device, device);
  ROCED_MAY_FAIL(ibv_open_device, device, nullptr);
  return or_null([&] { return &open_context(device).release()->context; }, tell_user);
}

// Our cmd_fd is a memfd, and a kernel device's is not.
ROCED_EXPORT ibv_context* ibv_import_device(int cmd_fd) {
  if (fcntl(cmd_fd, F_GET_SEALS) < 0) return ROCED_SYSTEM(ibv_import_device)(cmd_fd);
  ROCED_MAY_FAIL(ibv_import_device, static_cast<ibv_device*>(nullptr), nullptr);
  return or_null([&] { return import_device(cmd_fd); });
}

ROCED_EXPORT int ibv_close_device(ibv_context* context) {
  ROCED_FORWARD(context, ibv_close_device, context);
  ROCED_MAY_FAIL(ibv_close_device, context, -1);
  delete &Context::of(context);
  return 0;
}
