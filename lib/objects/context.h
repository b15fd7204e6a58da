#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "ipc/connection.h"
#include "lib/memory/engine/copy_engine.h"
#include "lib/objects/event_reader.h"
#include "lib/objects/ring_file.h"
#include "lib/objects/watchers.h"
#include "lib/system/diagnostics.h"
#include "lib/system/faults.h"
#include "lib/system/forward.h"

namespace roced::lib {

// Lives as long as the process, so a context may outlast its device list.
struct Device : ibv_device {
  std::array<uint64_t, 32> provider_fields{};  // libmlx5 and libefa read on, to recognise their own devices
  std::string socket;
  uint32_t number = 0;
  std::atomic<uint64_t> guid = 0;  // changes when the daemon is restarted
};

// One open device: a connection to the daemon, and every object made through it.
class Context : public verbs_context {
 public:
  // Throws ipc::Error.
  explicit Context(Device& device);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();

  static Context& of(ibv_context* context) { return *static_cast<Context*>(verbs_get_ctx(context)); }
  template <class Object>
  static Context& of(Object* object) {
    return of(object->context);
  }

  const ipc::DeviceInfo& info() const { return info_; }
  const ipc::DeviceLimits& limits() const { return connection_.welcome().limits; }
  // As it is now. Once the daemon is out of reach: as it last was, but down.
  ipc::PortInfo port();
  ipc::Connection& daemon() { return connection_; }
  // True in a forked child, where the rings are still the parent's.
  bool inherited() const { return inherited_; }
  void abandon();

  ipc::Doorbell& doorbell(uint32_t worker) const { return reinterpret_cast<ipc::Doorbell*>(doorbells_.get())[worker]; }
  int wake_fd(uint32_t worker) const { return fds_[2 + worker].get(); }

  // The object then lives until `forget`, or until the context is closed.
  template <class Object>
  Object* keep(std::shared_ptr<Object> object) {
    mark_written(object.get());
    if (watcher) watcher->keep(object.get());
    const std::lock_guard lock(mutex);
    objects_.emplace(object.get(), object);
    return object.get();
  }
  void forget(void* object);
  // For the tables below.
  template <class Table>
  void unlist(Table& table, uint32_t handle) {
    const std::lock_guard lock(mutex);
    table.erase(handle);
  }

  // Asks the daemon to destroy an object. A daemon that has gone has done so already.
  template <class Request>
  void destroy(uint32_t handle) {
    try {
      connection_.call(Request{{}, handle});
    } catch (const ipc::Error& error) {
      if (error.code() != ipc::kDaemonGone) throw;
      engine.stop();
    }
  }

  // Once the daemon has destroyed an object.
  void discard_events(ipc::Subject subject, uint32_t handle) {
    if (!inherited_) async_events.discard(context.async_fd, subject, handle);
  }

  // Finishes our half of an object that the daemon has made. If that throws, the daemon's half goes too.
  template <class Request, class Finish>
  void or_destroy(uint32_t handle, Finish finish) {
    try {
      finish();
    } catch (const ipc::Error&) {
      destroy<Request>(handle);
      throw;
    }
  }

  // The same for a change that cannot be undone. If that throws, the context is lost, as if the daemon had gone.
  template <class Finish>
  void or_hang_up(Finish finish) {
    try {
      finish();
    } catch (const ipc::Error&) {
      connection_.hang_up();
      throw;
    }
  }

  std::mutex mutex;
  // Whom events name, by handle. Guarded by `mutex`.
  std::unordered_map<uint32_t, struct Cq*> cqs;
  std::unordered_map<uint32_t, struct Qp*> qps;
  std::unordered_map<uint32_t, struct Srq*> srqs;
  std::unordered_map<uint32_t, struct Mr*> on_demand_regions;  // by lkey
  EventReader async_events;
  RingFile rings;
  ipc::Fd imported_from;  // the cmd_fd of an imported context
  std::unique_ptr<ContextWatcher> watcher;
  CopyEngine engine;
  std::mutex registering;  // held across the requests that make, change or free a region
  std::atomic<bool> lost = false, fatal_event_given = false;

 private:
  ipc::Connection connection_;
  ipc::DeviceInfo info_{};
  ipc::PortInfo last_port_{};  // guarded by `mutex`
  std::vector<ipc::Fd> fds_;   // as ipc::Open lists them
  Block doorbells_;
  bool inherited_ = false;
  std::unordered_map<void*, std::shared_ptr<void>> objects_;
};

// The first descriptor of a reply. Throws ipc::Error if the process had no room for it.
ipc::Fd only_fd(std::vector<ipc::Fd>& fds);

// The caller's struct may be from an older or newer header than ours.
template <class Struct>
void copy_out(void* to, size_t size, const Struct& from) {
  std::memset(to, 0, size);
  std::memcpy(to, &from, std::min(size, sizeof from));
  mark_written(static_cast<uint8_t*>(to), size);
}

// Each fills in its own part of the function tables.
void install_query_ops(Context& context);
void install_port_ops(Context& context);
void install_domain_ops(Context& context);
void install_key_ops(Context& context);
void install_cq_ops(Context& context);
void install_srq_ops(Context& context);
void install_post_ops(Context& context);
void install_qp_ops(Context& context);
void install_xrc_ops(Context& context);
void install_device_memory_ops(Context& context);

}  // namespace roced::lib
