// One RC connection of the self-test, with a buffer that the peer may read and write.
#pragma once

#include <rdma/rdma_cma.h>

#include <boost/endian/arithmetic.hpp>
#include <chrono>
#include <memory>
#include <span>
#include <vector>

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
  static constexpr uint32_t kBytes = 32 << 10;

  // Takes the id, whose device must be known. Each connection has its own CQ, so that it may go to any worker.
  explicit Connection(rdma_cm_id* id);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  rdma_cm_id* id() const { return id_.get(); }
  std::span<uint8_t> bytes() { return bytes_; }
  // They point into this object.
  rdma_conn_param parameters(uint32_t connections);
  // One READ or WRITE between the starts of the two buffers.
  ibv_wc_status transfer(ibv_wr_opcode opcode, uint32_t length, const Greeting& peer);

 private:
  std::vector<uint8_t> bytes_ = std::vector<uint8_t>(kBytes);
  std::unique_ptr<rdma_cm_id, int (*)(rdma_cm_id*)> id_;
  std::unique_ptr<ibv_mr, int (*)(ibv_mr*)> region_{nullptr, ibv_dereg_mr};
  Greeting greeting_{};
};

}  // namespace roced::selftest
