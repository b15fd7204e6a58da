#pragma once

#include "daemon/cm/manager.h"
#include "daemon/control/cm_outbox.h"
#include "daemon/control/devices.h"
#include "ipc/socket.h"

namespace roced::control {

// The connection manager as clients reach it: its clock, its wire and its descriptors. For the control thread.
class CmService : private cm::Host {
 public:
  CmService(const Devices& devices, Management& management);
  CmService(const CmService&) = delete;
  CmService& operator=(const CmService&) = delete;
  // Tells the peers of every connection that it is over, and does not wait for their answers.
  virtual ~CmService();

  // Readable when run has something to do.
  int fd() const { return epoll_.get(); }
  void run();

  // Carries out a request whose type is ipc::kFirstCmType or above. Throws ipc::Error.
  ipc::Message answer(const cm::Caller& caller, const ipc::Message& request);
  void disconnected(int connection);
  void devices_changed();

  size_t id_count() const { return manager_.ids().size(); }
  // For reports. An id's `client` is its connection.
  const cm::Manager& manager() const { return manager_; }
  uint64_t unsent() const { return outbox_.dropped(); }

  // Call devices_changed once it has been loaded. See Manager::carry.
  void carry(state::Image& image, const std::function<int(int)>& renumbered) {
    manager_.carry(image, renumbered);
    image.carry(channel_sockets_, outbox_);
  }

 private:
  const std::vector<cm::Device>& devices() const override { return devices_; }
  std::optional<cm::PeerPath> peer_path_to(const wire::Gid& destination) override;
  int reach(const cm::PeerPath& peer_path) override;
  void send(const cm::PeerPath& peer_path, const cm::Mad& mad) override { outbox_.add(peer_path, mad, now_); }
  void wake(uint32_t channel, bool first) override;

  ipc::Message dispatch(const cm::Caller& caller, const ipc::Message& request);
  ipc::Message create_channel(const cm::Caller& caller);
  void copy_devices();
  // Every entry starts with the first and ends with the second.
  void read_clock();
  void flush();

  const Devices& live_devices_;
  Management& management_;
  ipc::Fd epoll_, timer_;
  cm::Time now_{}, armed_for_ = cm::kNever;
  std::vector<cm::Device> devices_;
  std::unordered_map<uint32_t, ipc::Fd> channel_sockets_;
  CmOutbox outbox_{live_devices_.network, management_};
  cm::Manager manager_;
};

}  // namespace roced::control
