#include "lib/cm/session.h"

#include <fcntl.h>

#include <algorithm>

namespace roced::rdmacm {
namespace {

std::mutex sessions_mutex;
Session* latest_session = nullptr;

}  // namespace

Session& Session::current() {
  // The child's handler takes no lock: a thread that held one is not there, and the list only ever grows.
  [[maybe_unused]] static const int registered = pthread_atfork(nullptr, nullptr, abandon_all);
  const Uncancellable whole;
  const std::string socket = ipc::find_socket_path();
  const std::lock_guard lock(sessions_mutex);
  for (Session* session = latest_session; session != nullptr; session = session->earlier_) {
    if (session->socket_ == socket && !session->daemon_.daemon_gone()) return *session;
  }
  latest_session = new Session(socket, latest_session);
  return *latest_session;
}

void Session::abandon_all() {
  new (&sessions_mutex) std::mutex;
  for (Session* session = latest_session; session != nullptr; session = session->earlier_) {
    session->inherited_ = true;
    session->daemon_.abandon();
    new (&session->mutex) std::mutex;
    new (&session->devices_mutex_) std::mutex;
    new (&session->acknowledged) std::condition_variable;
  }
}

Session::Session(const std::string& socket, Session* earlier) : socket_(socket), daemon_(socket), earlier_(earlier) {
  int count = 0;
  ibv_device** list = ibv_get_device_list(&count);
  if (list == nullptr) ipc::throw_errno("ibv_get_device_list");
  // Ours come first, and outlast the list.
  uint32_t ours = 0;
  while (ours < device_count() && list[ours] != nullptr &&
         ibv_get_device_guid(list[ours]) == daemon_.welcome().devices[ours].guid) {
    listed_[ours] = list[ours];
    ours++;
  }
  ibv_free_device_list(list);
  ipc::require(ours == device_count(), ENODEV, "libibverbs does not list the daemon's devices; use `roce run`");
  beside_real_devices_ = static_cast<uint32_t>(count) > ours;
}

Session::Device Session::device(uint32_t number, bool with_pd) {
  ipc::require(number < device_count(), EPROTO, "the daemon named a device that it does not have");
  const Uncancellable whole;
  const std::lock_guard lock(devices_mutex_);
  Device& device = devices_[number];
  if (device.verbs == nullptr) device.verbs = ibv_open_device(listed_[number]);
  if (device.verbs == nullptr) ipc::throw_errno("ibv_open_device");
  if (with_pd && device.pd == nullptr) device.pd = ibv_alloc_pd(device.verbs);
  if (with_pd && device.pd == nullptr) ipc::throw_errno("ibv_alloc_pd");
  return device;
}

ibv_xrcd* Session::xrc_domain(ibv_context* verbs) {
  const Uncancellable whole;
  const std::lock_guard lock(devices_mutex_);
  ibv_xrcd*& domain = xrc_domains_[verbs];
  ibv_xrcd_init_attr unnamed{IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS, -1, O_CREAT};
  if (domain == nullptr) domain = ibv_open_xrcd(verbs, &unnamed);
  if (domain == nullptr) ipc::throw_errno("ibv_open_xrcd");
  return domain;
}

bool Session::is_ours(const ibv_device* device) const { return std::ranges::count(listed_, device) != 0; }

}  // namespace roced::rdmacm

using namespace roced::rdmacm;

// Ours come first. The system's library opens ours as well, and those contexts are left out.
ROCED_EXPORT ibv_context** rdma_get_devices(int* count) {
  ROCED_CM_MAY_FAIL(rdma_get_devices, nullptr, nullptr);
  std::vector<ibv_context*> contexts;
  Session* session = nullptr;
  errno_of([&] {
    session = &Session::current();
    for (uint32_t number = 0; number < session->device_count(); number++) {
      contexts.push_back(session->device(number, false).verbs);
    }
  });
  const bool others = session == nullptr || session->beside_real_devices();
  if (ibv_context** real = others ? ROCED_CM_SYSTEM(rdma_get_devices, nullptr) : nullptr) {
    for (ibv_context** next = real; *next != nullptr; next++) {
      if (session == nullptr || !session->is_ours((*next)->device)) contexts.push_back(*next);
    }
    ROCED_CM_SYSTEM(rdma_free_devices, real);
  }
  if (count != nullptr) *count = static_cast<int>(contexts.size());
  if (contexts.empty()) return nullptr;
  auto** list = new (std::nothrow) ibv_context*[contexts.size() + 1]();
  if (list != nullptr) std::ranges::copy(contexts, list);
  return list;
}

ROCED_EXPORT void rdma_free_devices(ibv_context** list) { delete[] list; }
