// The program under test, connected to a peer. The peer is another context in the same process.
#pragma once

#include <infiniband/verbs.h>

#include "tests/system/ordinary/kernel.h"

namespace roced::ordinary {

constexpr auto kWrite = IBV_WR_RDMA_WRITE, kRead = IBV_WR_RDMA_READ, kSend = IBV_WR_SEND;
constexpr auto kFetchAdd = IBV_WR_ATOMIC_FETCH_AND_ADD;
constexpr auto kOk = IBV_WC_SUCCESS;
constexpr unsigned kRemoteAccess = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned kAllAccess = kRemoteAccess | IBV_ACCESS_LOCAL_WRITE;
constexpr unsigned kSignaled = IBV_SEND_SIGNALED, kFenced = kSignaled | IBV_SEND_FENCE, kUnsignaled = 0;
constexpr size_t kMtu = 1024, kQueueDepth = 64;

// Some bytes of a region, and its keys. It stays usable after the region has gone.
struct Range {
  Bytes bytes;
  uint32_t lkey = 0, rkey = 0;

  Range part(size_t offset, size_t length) const { return {bytes.subspan(offset, length), lkey, rkey}; }
  Range first(size_t length) const { return part(0, length); }
  Range at(Bytes others) const { return {others, lkey, rkey}; }
  size_t size() const { return bytes.size(); }
};

struct Region : Range {
  ibv_mr* mr = nullptr;

  void deregister() const { NEED(ibv_dereg_mr(mr) == 0); }
};

// A context with one QP, which has a CQ for each of its queues.
class End {
 public:
  End();
  void connect(uint32_t peer_qp) const;
  void close() const;
  Region enroll(Bytes bytes, unsigned access = kAllAccess) const;

  // An atomic adds 1.
  void post(ibv_wr_opcode opcode, const Range& local, const Range& remote = {},
            unsigned flags = IBV_SEND_SIGNALED) const;
  void receive(const std::vector<Range>& buffers) const;
  // These wait for the next completion.
  ibv_wc_status sent() const { return wait(qp->send_cq); }
  ibv_wc_status received() const { return wait(qp->recv_cq); }
  ibv_wc_status run(ibv_wr_opcode opcode, const Range& local, const Range& remote = {}) const {
    post(opcode, local, remote);
    return sent();
  }

  ibv_context* context = nullptr;
  ibv_pd* pd = nullptr;
  ibv_qp* qp = nullptr;

 private:
  static ibv_wc_status wait(ibv_cq* cq);

  mutable uint32_t first_psn_ = 0;
};

class Scene {
 public:
  explicit Scene(const Run& run);

  // kSize bytes of the run's kind, or 1,000 from malloc.
  Bytes allocate(uint8_t value);
  // Registers for the program, and then starts a thread or forks if the kind says so.
  Region enroll(Bytes bytes);
  // Starts afresh after a failed request.
  void reconnect() const;

  // The peer's requests, to and from the start of `scratch`. They leave a working connection.
  ibv_wc_status peer_runs(ibv_wr_opcode opcode, const Range& remote) const;
  ibv_wc_status peer_writes(const Range& remote, uint8_t value) const;
  // The program sends to the start of `scratch`, or receives from it.
  ibv_wc_status sends(const Range& source) const;
  ibv_wc_status receives(const Range& sink) const;
  ibv_wc_status reads_into(const Range& sink) const;
  Bytes peer_bytes(size_t size) const { return scratch.bytes.first(size); }

  bool write_lands(const Range& range, uint8_t value) const;
  bool read_gives(const Range& range, uint8_t value) const;
  // Whether bytes move rightly in every direction, as a small message and as a whole. Leaves the range full of `last`.
  bool works(const Range& range, uint8_t last) const;

  const Kind kind;
  const End own, peer;
  const Region scratch;
  int file = -1;  // of the last kMemfd memory

 private:
  ibv_wc_status recover(ibv_wc_status status) const;

  bool has_thread_ = false;
  size_t shm_bytes_ = 0;
};

}  // namespace roced::ordinary
