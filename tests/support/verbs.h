// A thin layer over public verbs. Closing a Device frees whatever was made on it.
#pragma once

#include <roced/verbs.h>

#include <deque>

#include "ipc/support/mapping.h"
#include "tests/support/daemon.h"

namespace roced::test {

constexpr unsigned kLocalWrite = IBV_ACCESS_LOCAL_WRITE, kRemoteWrite = IBV_ACCESS_REMOTE_WRITE;
constexpr unsigned kRemoteRead = IBV_ACCESS_REMOTE_READ, kRemoteAtomic = IBV_ACCESS_REMOTE_ATOMIC;
constexpr unsigned kRemote = kRemoteWrite | kRemoteRead | kRemoteAtomic, kBindable = IBV_ACCESS_MW_BIND;
constexpr unsigned kEverything = kLocalWrite | kRemote | kBindable;
constexpr size_t kPage = 4096;
constexpr auto kOk = IBV_WC_SUCCESS, kRefused = IBV_WC_REM_ACCESS_ERR;

inline uint64_t address_of(const void* pointer) { return reinterpret_cast<uint64_t>(pointer); }

// Registered memory. An SGE also serves to name a remote range, with the rkey in place of the lkey.
struct Buffer {
  std::span<uint8_t> bytes;
  ibv_mr* mr;

  ibv_sge sge(size_t offset, size_t length) const {
    return {address_of(bytes.data()) + offset, static_cast<uint32_t>(length), mr->lkey};
  }
  ibv_sge all() const { return sge(0, bytes.size()); }
  // The same range under another key.
  ibv_sge through(uint32_t key, size_t offset, size_t length) const {
    return {sge(offset, 0).addr, sge(0, length).length, key};
  }
  std::span<uint8_t> part(size_t offset, size_t length) const { return bytes.subspan(offset, length); }
  Buffer fill(uint32_t salt = 1) const;
};

struct Path {
  ibv_mtu mtu = IBV_MTU_1024;
  uint32_t psn = 0xFFFFF0;
  uint8_t timeout = 18, retries = 7, rnr_retries = 7;
};

class Qp {
 public:
  Qp(ibv_pd* pd, ibv_comp_channel* channel);
  explicit Qp(ibv_qp* existing) : qp(existing) {}

  // From any state.
  void connect(const Qp& peer, const Path& path = {}) const;
  int move_to(ibv_qp_state state) const;
  ibv_qp_state state() const;

  // These post a signaled request, and give the errno.
  int post(ibv_send_wr wr, std::vector<ibv_sge> local = {}) const;
  int post(ibv_wr_opcode opcode, const std::vector<ibv_sge>& local, const ibv_sge& remote = {},
           unsigned flags = 0) const;
  void receive(std::vector<ibv_sge> buffers = {}) const;

  // These wait for the next completion.
  ibv_wc sent() const { return wait(qp->send_cq); }
  ibv_wc received() const { return wait(qp->recv_cq); }
  bool quiet() const;

  // These post one request and give its status.
  ibv_wc_status run(ibv_wr_opcode opcode, const std::vector<ibv_sge>& local, const ibv_sge& remote = {}) const;
  // Binds a type 2 window under its next key, unless one is given.
  ibv_wc_status bind(ibv_mw* window, const ibv_mw_bind_info& info, std::optional<uint32_t> key = std::nullopt) const;
  ibv_wc_status fast_register(ibv_mr* region, const std::vector<ibv_sge>& list, unsigned access, uint64_t iova = 0,
                              std::optional<uint32_t> key = std::nullopt) const;
  ibv_wc_status invalidate(uint32_t key) const { return run(IBV_WR_LOCAL_INV, {}, {0, 0, key}); }

  ibv_qp* qp;

 private:
  static ibv_wc wait(ibv_cq* cq);
};

class Device {
 public:
  explicit Device(int number);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  Buffer buffer(size_t bytes, unsigned access = kEverything, ibv_pd* in = nullptr);
  Buffer adopt(void* memory, size_t bytes, unsigned access = kEverything) const;
  Qp& add_qp(ibv_pd* in = nullptr, ibv_comp_channel* channel = nullptr) {
    return qps_.emplace_back(in != nullptr ? in : pd, channel);
  }
  ibv_mw* window(ibv_mw_type type, ibv_pd* in = nullptr) const;
  ibv_mr* fast_region(uint32_t segments = 4, ibv_pd* in = nullptr) const;
  // The asynchronous events so far, acknowledged.
  std::vector<int> events() const;

  ibv_context* context;
  ibv_pd* pd;

 private:
  std::deque<Qp> qps_;
  std::deque<ipc::Mapping> memory_;
};

void connect(const Qp& a, const Qp& b, const Path& path = {});

inline ibv_mw_bind_info over(const Buffer& buffer, size_t offset, size_t length, unsigned access = kRemote) {
  return {buffer.mr, address_of(buffer.bytes.data()) + offset, length, access};
}

// An initiator on roced0, connected to a target on roced1, each with two pages of memory.
struct Link {
  explicit Link(const Daemon& on = Daemon::with_one_worker(), const Path& path = {}) : daemon(on) {
    connect(a, b, path);
  }

  // What a peer gets from a WRITE, or READ, on a new connection in the target's PD, which leaves `a` and `b` alone.
  ibv_wc_status probe(const ibv_sge& range, ibv_wr_opcode opcode = IBV_WR_RDMA_WRITE, ibv_pd* pd = nullptr);
  // Checks the outcome of a request from `a` that the responder refuses for its key.
  void check_access_error(ibv_wr_opcode opcode, const ibv_sge& range);
  // Checks the outcome of a bind, fast register or invalidate that failed on `b`.
  void check_failed_on_target(ibv_wc_status status) const;
  // Sends with invalidate from `a`, and checks that it fails, in silence towards the sender.
  void check_remote_invalidate_fails(uint32_t key);

  const Daemon& daemon;
  Device initiator{0}, target{1};
  Qp &a = initiator.add_qp(), &b = target.add_qp();
  const Buffer local = initiator.buffer(2 * kPage).fill(), remote = target.buffer(2 * kPage);
};

}  // namespace roced::test
