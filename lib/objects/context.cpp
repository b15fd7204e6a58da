#include "lib/objects/context.h"

#include <unordered_set>

#include "lib/memory/blocked_signals.h"
#include "lib/objects/rules.h"

namespace roced::lib {
namespace {

std::mutex open_contexts_mutex;

std::unordered_set<Context*>& open_contexts() {
  static auto* const contexts = new std::unordered_set<Context*>;
  return *contexts;
}

[[gnu::constructor]] void abandon_contexts_at_fork() {
  pthread_atfork([] { open_contexts_mutex.lock(); }, [] { open_contexts_mutex.unlock(); },
                 [] {
                   for (Context* context : open_contexts()) context->abandon();
                   open_contexts_mutex.unlock();
                 });
}

}  // namespace

Context::Context(Device& device) : verbs_context{}, connection_(device.socket) {
  const ipc::Welcome& welcome = connection_.welcome();
  ipc::require(device.number < welcome.device_count, ENODEV, "the daemon no longer has this device");
  watch_rules(connection_, device.socket);
  info_ = welcome.devices[device.number];

  const ipc::Opened opened = connection_.call(ipc::Open{{}, device.number}, {}, &fds_);
  ipc::require(fds_.size() == 2 + welcome.workers, EMFILE, "the program is out of file descriptors");
  rings.open(std::move(fds_[0]), opened.freed_ranges);
  doorbells_ = rings.map(opened.doorbells);
  std::vector<int> wake_fds(welcome.workers);
  for (uint32_t worker = 0; worker < welcome.workers; worker++) wake_fds[worker] = wake_fd(worker);
  engine.tie(
      {&connection_, [this](const ipc::Block& block) { return rings.map(block); }, doorbells_, std::move(wake_fds)});
  connection_.after_each_reply([this] { rings.zero_freed(); });
  last_port_ = connection_.call(ipc::QueryPort{{}, device.number});

  sz = sizeof(verbs_context);
  priv = refusing_operations();
  context.device = &device;
  context.cmd_fd = rings.fd();
  context.async_fd = fds_[1].get();
  context.num_comp_vectors = 1;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  for (const auto install :
       {install_query_ops, install_port_ops, install_domain_ops, install_key_ops, install_srq_ops, install_cq_ops,
        install_post_ops, install_qp_ops, install_xrc_ops, install_device_memory_ops}) {
    install(*this);
  }
  const BlockedSignals blocked;
  const std::lock_guard lock(open_contexts_mutex);
  open_contexts().insert(this);
}

Context::~Context() {
  // Regions that the program left behind give their pages back, which must wait until the daemon has let go.
  errno_of([&] { connection_.call(ipc::Close{}); });
  engine.stop();
  const BlockedSignals blocked;
  const std::lock_guard lock(open_contexts_mutex);
  open_contexts().erase(this);
}

ipc::PortInfo Context::port() {
  ipc::PortInfo now{};
  const bool known = errno_of([&] {
                       now = connection_.call(ipc::QueryPort{{}, static_cast<Device*>(context.device)->number});
                     }) == 0;
  const std::lock_guard lock(mutex);
  if (known) last_port_ = now;
  if (!known && !inherited_) last_port_.up = 0;
  return last_port_;
}

void Context::abandon() {
  inherited_ = true;
  connection_.abandon();
  // A thread that does not exist here may have held these.
  new (&mutex) std::mutex;
  new (&registering) std::mutex;
}

void Context::forget(void* object) {
  if (watcher) watcher->forget(object);
  std::unique_lock lock(mutex);
  const auto node = objects_.extract(object);
  lock.unlock();
}

ipc::Fd only_fd(std::vector<ipc::Fd>& fds) {
  ipc::require(!fds.empty(), EMFILE, "the program is out of file descriptors");
  return std::move(fds.front());
}

}  // namespace roced::lib
