#include "tests/hostile/soak_client.h"

#include <iostream>

#include "ipc/cm_messages.h"
#include "ipc/connection.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

// A batch has one request in each lane. A lane has a stretch in each area of both sides' memory.
constexpr uint32_t kLanes = 6, kLaneBytes = 40'000;
enum Area { kOutgoing, kIncoming, kExposed, kCounter, kAreas };

// A message is a run of these, so a receiver can tell from its immediate data what it should hold.
std::span<const uint8_t> soak_bytes(uint32_t start, size_t length) {
  static const Bytes stock = pattern(65536 + kLaneBytes);
  return std::span(stock).subspan(start % 65536, length);
}

class Session {
 public:
  Session(const Device& device, Seat& own, const Seat& peer, std::mt19937_64& random)
      : device_(device), own_(own), peer_(peer), random_(random) {
    own_.partner = 0;
    own_.address = address_of(memory_.data());
    own_.qpn = qp_.qp->qp_num;
    own_.key = region_.mr->rkey;
    own_.session = id_;
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() {
    own_.session = 0;
    const std::array cqs{qp_.qp->send_cq, qp_.qp->recv_cq};
    ibv_destroy_qp(qp_.qp);
    for (ibv_cq* cq : cqs) ibv_destroy_cq(cq);
    ibv_dealloc_mw(window_);
    ibv_dereg_mr(region_.mr);
  }

  void run(ibv_context* peers_device) {
    if (!meet(peers_device)) return;
    own_.sessions++;
    while (run_batch()) continue;
  }

 private:
  struct Request {
    ibv_wr_opcode opcode;
    uint32_t offset, length;
  };

  static size_t place(Area area, uint32_t lane) { return size_t{area * kLanes + lane} * kLaneBytes; }
  bool has_peer() const { return peer_.session == own_.partner; }
  // Private memory takes the copied path, and a file's the mapped one.
  ipc::Mapping make_memory() {
    return random_() % 3 != 0 ? ipc::Mapping::anonymous(place(kAreas, 0))
                              : ipc::Mapping::shared(file_.get(), place(kAreas, 0));
  }

  bool meet(ibv_context* peers_device) {
    uint64_t theirs = 0;
    while ((theirs = peer_.session) == 0 || (peer_.partner != 0 && peer_.partner != id_)) usleep(500);
    ibv_qp far{};
    far.context = peers_device;
    far.qp_num = peer_.qpn;
    remote_ = {peer_.address, 0, peer_.key};
    if (peer_.session != theirs) return false;
    qp_.connect(Qp(&far), {.mtu = static_cast<ibv_mtu>(IBV_MTU_1024 + (id_ ^ theirs) % 3), .timeout = 15});
    for (uint32_t lane = 0; lane < kLanes; lane++) post_receive(lane);
    own_.partner = theirs;
    while (has_peer() && peer_.partner != id_) usleep(500);
    return has_peer();
  }

  void post_receive(uint32_t lane) const { qp_.receive({region_.sge(place(kIncoming, lane), kLaneBytes)}); }

  Request post(uint32_t lane) {
    constexpr std::array kMix{
        IBV_WR_RDMA_WRITE,    IBV_WR_RDMA_WRITE,           IBV_WR_RDMA_READ, IBV_WR_RDMA_READ, IBV_WR_SEND_WITH_IMM,
        IBV_WR_SEND_WITH_IMM, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_BIND_MW};
    Request request{kMix[random_() % kMix.size()], 0, static_cast<uint32_t>(random_() % kLaneBytes >> random_() % 12)};
    request.offset = random_() % (kLaneBytes - request.length);
    const std::span<uint8_t> buffer = region_.part(place(kOutgoing, lane), request.length);
    ibv_send_wr wr{};
    wr.wr.rdma = {remote_.addr + place(kExposed, lane) + request.offset, remote_.lkey};
    // A message tells its length and its number, and the number chooses its bytes.
    if (request.opcode == IBV_WR_SEND_WITH_IMM) wr.imm_data = request.length << 16 | sent_++;
    std::ranges::copy(soak_bytes(request.opcode == IBV_WR_SEND_WITH_IMM ? wr.imm_data * 31 : random_(), request.length),
                      buffer.begin());
    if (request.opcode == IBV_WR_RDMA_WRITE) {
      std::ranges::copy(buffer, &expected_[lane * kLaneBytes + request.offset]);
      if (request.length <= 64) wr.send_flags = IBV_SEND_INLINE;
    } else if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
      request.length = 8;
      wr.wr.atomic = {remote_.addr + place(kCounter, 0), 1, 0, remote_.lkey};
    } else if (request.opcode == IBV_WR_BIND_MW && std::exchange(bound_, !bound_)) {
      request.opcode = IBV_WR_LOCAL_INV;
      wr.invalidate_rkey = window_key_;
    } else if (request.opcode == IBV_WR_BIND_MW) {
      wr.bind_mw = {window_, window_key_ = ibv_inc_rkey(window_key_), over(region_, 0, 64, kRemoteRead)};
    }
    wr.opcode = request.opcode;
    if (qp_.post(wr, {region_.sge(place(kOutgoing, lane), request.length)}) != 0) own_.failed++;
    return request;
  }

  void compare(std::span<const uint8_t> found, std::span<const uint8_t> wanted) {
    own_.bytes_checked += wanted.size();
    if (found.size() != wanted.size() || std::memcmp(found.data(), wanted.data(), wanted.size()) != 0) own_.wrong++;
  }

  void check_result(uint32_t lane, const Request& request) {
    const std::span<uint8_t> found = region_.part(place(kOutgoing, lane), request.length);
    if (request.opcode == IBV_WR_RDMA_READ)
      compare(found, std::span(expected_).subspan(lane * kLaneBytes + request.offset, request.length));
    if (request.opcode != IBV_WR_ATOMIC_FETCH_AND_ADD) return;
    compare(found, {reinterpret_cast<const uint8_t*>(&added_), sizeof added_});
    added_++;
  }

  void check_message(const ibv_wc& wc) {
    const uint32_t lane = received_ % kLanes;
    if (static_cast<uint16_t>(wc.imm_data) != static_cast<uint16_t>(received_++)) own_.wrong++;
    compare(region_.part(place(kIncoming, lane), wc.byte_len), soak_bytes(wc.imm_data * 31, wc.imm_data >> 16));
    post_receive(lane);
  }

  // Returns false when the session is over.
  bool run_batch() {
    std::array<Request, kLanes> requests{};
    for (uint32_t lane = 0; lane < kLanes; lane++) requests[lane] = post(lane);
    for (uint32_t done = 0; done < kLanes;) {
      ibv_wc wc{};
      const bool message = ibv_poll_cq(qp_.qp->recv_cq, 1, &wc) == 1;
      const int count = message ? 1 : ibv_poll_cq(qp_.qp->send_cq, 1, &wc);
      if (count == 0) {
        if (!has_peer()) return false;
        usleep(200);
      } else if (count < 0 || wc.status != IBV_WC_SUCCESS) {
        if (!has_peer()) return false;
        own_.failed++;
        std::cerr << "a request failed while its peer was there: " << ibv_wc_status_str(wc.status) << '\n';
        return false;
      } else if (message) {
        check_message(wc);
      } else {
        check_result(done, requests[done]);
        own_.operations++;
        done++;
      }
    }
    return true;
  }

  const Device& device_;
  Seat& own_;
  const Seat& peer_;
  std::mt19937_64& random_;
  const uint64_t id_ = random_() | 1;
  const ipc::Fd file_ = ipc::make_sealed_memory("soak", place(kAreas, 0));
  const ipc::Mapping memory_ = make_memory();
  const Buffer region_ = device_.adopt(memory_.data(), memory_.size());
  const Qp qp_{device_.pd, nullptr};
  ibv_mw* const window_ = device_.window(IBV_MW_TYPE_2);
  uint32_t window_key_ = window_->rkey;
  bool bound_ = false;
  ibv_sge remote_{};
  Bytes expected_ = Bytes(kLanes * kLaneBytes);  // what the peer's exposed area must hold
  uint64_t added_ = 0, received_ = 0;
  uint16_t sent_ = 0;
};

}  // namespace

void run_soak_client(int device, Seat& own, const Seat& peer, uint64_t seed) {
  std::mt19937_64 random(seed);
  const Device own_device(device), peers_device(1 - device);
  // One of every other kind of object, for the daemon to free.
  ibv_create_comp_channel(own_device.context);
  ibv_srq_init_attr srq{nullptr, {16, 1, 0}};
  ibv_create_srq(own_device.pd, &srq);
  own_device.fast_region();
  ipc::Connection cm(ipc::find_socket_path());
  cm.call(ipc::CmCreateId{{}, cm.call(ipc::CmCreateChannel{}).value, RDMA_PS_TCP, IBV_QPT_RC});
  for (;;) Session(own_device, own, peer, random).run(peers_device.context);
}

}  // namespace roced::test
