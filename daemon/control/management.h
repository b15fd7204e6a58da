#pragma once

#include <boost/lockfree/spsc_queue.hpp>
#include <deque>
#include <functional>

#include "daemon/control/worker_pool.h"
#include "daemon/state/image.h"
#include "daemon/transport/path.h"

namespace roced::control {

// QP1 of every device: carries management datagrams between the workers and the control thread.
class Management {
 public:
  static constexpr size_t kMadBytes = 256;
  static constexpr uint32_t kQkey = 0x80010000;

  struct Datagram {
    uint32_t device;
    wire::Gid source, destination;
    std::array<uint8_t, kMadBytes> mad;
  };

  // The workers need their handlers to start, so this does not use `workers` yet.
  Management(uint32_t worker_count, const WorkerPool& workers);

  // For one worker. It never blocks.
  worker::Receiver::ManagementHandler handler(uint32_t worker);

  // Readable when there is something to receive.
  int fd() const { return ready_.get(); }
  void receive(const std::function<void(const Datagram&)>& take);
  // False while the workers have many datagrams yet to send.
  bool can_send() const;
  // Unreliable, like any datagram. It does not wait.
  void send(transport::Path path, std::span<const uint8_t, kMadBytes> mad);

  // The datagrams that have yet to be received. The workers must be held.
  void carry(state::Image& image);

 private:
  uint32_t sender() const;

  std::deque<boost::lockfree::spsc_queue<Datagram, boost::lockfree::capacity<1024>>> queues_;
  std::vector<Datagram> carried_;  // older than those in the queues
  const WorkerPool& workers_;
  ipc::Fd ready_;
  wire::Psn psn_;
};

}  // namespace roced::control
