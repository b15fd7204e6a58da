// One RC connection of the self-test, with a buffer that the peer may read and write.
#pragma once

#include <rdma/rdma_cma.h>

#include <boost/endian/arithmetic.hpp>
#include <chrono>
#include <memory>
#include <span>
#include <vector>

#include "ipc/support/mapping.h"

namespace roced::selftest {

// An event of the connection manager, which is acknowledged already.
struct Event {
  rdma_cm_event_type type;
  rdma_cm_id* id;
  std::vector<uint8_t> private_data;
};

// Every failure here throws ipc::Error.
class Channel {
 public:
  Channel();

  rdma_cm_id* make_id() const;
  // Waits for good if `timeout` is negative.
  Event next(std::chrono::milliseconds timeout) const;

 private:
  std::unique_ptr<rdma_event_channel, void (*)(rdma_event_channel*)> channel_;
};

// What each side tells the other as they connect.
struct Greeting {
  static constexpr uint32_t kMagic = 0x52535431;

  boost::endian::big_uint32_t magic, connections, rkey;
  boost::endian::big_uint64_t address;

  static Greeting in(const Event& event);
};

class Connection {
 public:
  static constexpr uint32_t kBytes = 64 << 10, kDepth = 1024;

  // Takes the id, whose device must be known. Each connection has its own CQ, so that it may go to any worker.
  explicit Connection(rdma_cm_id* id);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  rdma_cm_id* id() const { return id_.get(); }
  std::span<uint8_t> bytes() { return {bytes_.data(), bytes_.size()}; }
  // They point into this object.
  rdma_conn_param parameters(uint32_t connections);
  // Posts READs or WRITEs between the starts of the two buffers. Only the last gives a completion, unless one fails.
  void post(ibv_wr_opcode opcode, uint32_t length, uint32_t count = 1, bool fenced = false);
  ibv_wc_status await();

  Greeting peer{};

 private:
  // Shared memory, which Roced maps, so that what is measured is the port and not a copy engine.
  ipc::Fd file_ = ipc::make_sealed_memory("roce-selftest", kBytes);
  ipc::Mapping bytes_ = ipc::Mapping::shared(file_.get(), kBytes);
  std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)> id_;
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region_{nullptr, ibv_dereg_mr};
  Greeting greeting_{};
  std::vector<ibv_send_wr> requests_;
};

}  // namespace roced::selftest
