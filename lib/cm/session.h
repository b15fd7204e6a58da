#pragma once

#include <condition_variable>
#include <unordered_map>

#include "ipc/cm_messages.h"
#include "ipc/connection.h"
#include "ipc/support/uncancellable.h"
#include "lib/cm/system.h"

namespace roced::rdmacm {

struct Id;

// Programs cancel the threads that wait for their events. Only that wait may be cut short.
using ipc::Uncancellable;

// A process's connection to a daemon, which all its channels and ids share, and the devices opened for them. Like
// those devices it lasts as long as the process, since programs go on using them after their last id has gone.
class Session {
 public:
  struct Device {
    ibv_context* verbs = nullptr;
    ibv_pd* pd = nullptr;
  };

  // The one for the daemon that is there now. Throws ipc::Error.
  static Session& current();

  template <class Request>
  auto call(const Request& request, std::vector<ipc::Fd>* received = nullptr) {
    return daemon_.call(request, {}, received);
  }

  // For what destroys: a daemon that has gone has done so already.
  template <class Request>
  typename Request::Reply call_if_there(const Request& request) {
    try {
      return call(request);
    } catch (const ipc::Error& error) {
      if (error.code() != ipc::kDaemonGone) throw;
      return {};
    }
  }

  uint32_t device_count() const { return daemon_.welcome().device_count; }
  const ipc::DeviceLimits& limits() const { return daemon_.welcome().limits; }
  // Opens the device if need be. Throws ipc::Error.
  Device device(uint32_t number, bool with_pd);
  // The XRC domain of ids that are given none, on any device. Throws ipc::Error.
  ibv_xrcd* xrc_domain(ibv_context* verbs);
  bool is_ours(const ibv_device* device) const;
  bool beside_real_devices() const { return beside_real_devices_; }
  // True in a forked child, where the ids are still the parent's.
  bool inherited() const { return inherited_; }

  // Held from asking for an event until it is counted, so that its id cannot go in between.
  std::mutex mutex;
  std::condition_variable acknowledged;
  std::unordered_map<uint32_t, Id*> ids;

 private:
  Session(const std::string& socket, Session* earlier);
  static void abandon_all();

  std::string socket_;
  ipc::Connection daemon_;
  Session* const earlier_;
  bool beside_real_devices_ = false, inherited_ = false;
  std::mutex devices_mutex_;
  std::array<Device, ipc::kMaxDevices> devices_{};
  std::array<ibv_device*, ipc::kMaxDevices> listed_{};
  std::unordered_map<ibv_context*, ibv_xrcd*> xrc_domains_;
};

// For the calls that start something: with no daemon in reach, they are the system's.
class SessionOrSystem {
 public:
  explicit SessionOrSystem(bool wanted) {
    if (wanted) error_ = errno_of([&] { session = &Session::current(); });
  }
  // If the system fails too, why a daemon that is there was of no use says more.
  template <class Result>
  Result from_system(Result result) const {
    return error_ != 0 && error_ != ENODEV ? lib::fail(error_, result) : result;
  }

  Session* session = nullptr;

 private:
  int error_ = 0;
};

}  // namespace roced::rdmacm
