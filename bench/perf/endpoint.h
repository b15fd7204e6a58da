#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <memory>
#include <span>

#include "bench/perf/options.h"

namespace roced::perf {

using Clock = std::chrono::steady_clock;

// What one end needs to know of the other.
struct Address {
  std::vector<uint32_t> qpns;
  uint32_t psn = 0;
  uint16_t lid = 0;
  std::array<uint8_t, 16> gid{};
  uint32_t mtu = 0, reads = 0;
  uint32_t rkey = 0;
  uint64_t source = 0, target = 0;  // to read from, and to write to
};

// One end of a benchmark: QPs and a buffer on one device, through public verbs only.
// Every failure throws std::runtime_error.
class Endpoint {
 public:
  // An empty name is the first device.
  Endpoint(const Options& options, const std::string& device);

  // The device after the one named, or that one if it is alone.
  static std::string device_after(const std::string& name);

  const Address& address() const { return address_; }
  void connect(const Address& peer);

  std::string device_name() const { return ibv_get_device_name(context_->device); }
  uint32_t path_mtu() const { return 128U << std::min(address_.mtu, peer_.mtu); }
  // The depth asked for, or less if the device's largest CQ could not serve that many on every QP.
  uint32_t tx_depth() const { return tx_depth_; }
  ibv_pd* pd() const { return pd_.get(); }
  ibv_mr* region() const { return region_.get(); }
  ibv_qp* qp(uint32_t index) const { return qps_[index].get(); }
  uint8_t* source() const { return buffer_.get(); }
  uint8_t* target() const { return buffer_.get() + half_; }
  // Where the peer's message lands: a datagram comes after its routing header.
  uint8_t* arrival() const { return target() + headroom_; }

  // An unsignaled request for the test's verb, which points to `sge`.
  ibv_send_wr request(uint32_t size, ibv_sge& sge) const;
  // Gives a request the destination of this QP, which only datagrams need.
  void aim(uint32_t qp, ibv_send_wr& wr) const {
    if (ah_) wr.wr.ud.remote_qpn = peer_.qpns[qp];
  }
  void post(uint32_t qp, ibv_send_wr& list) const;
  void post_receive(uint32_t qp) const;
  // What has completed, until the next call. A receive's wr_id is the index of its QP.
  std::span<const ibv_wc> poll_sends() { return poll(send_cq_.get()); }
  std::span<const ibv_wc> poll_receives() { return poll(receive_cq_.get()); }

 private:
  template <class Object>
  using Owned = std::unique_ptr<Object, int (*)(Object*)>;

  void choose_gid(const ibv_port_attr& port);
  void create_qp();
  std::span<const ibv_wc> poll(ibv_cq* cq);

  const Options& options_;
  uint32_t headroom_;
  size_t half_;
  std::unique_ptr<uint8_t, void (*)(void*)> buffer_;
  Owned<ibv_context> context_;
  ibv_device_attr limits_;
  uint32_t tx_depth_, rx_depth_;
  Owned<ibv_pd> pd_;
  Owned<ibv_mr> region_;
  Owned<ibv_cq> send_cq_, receive_cq_;
  Owned<ibv_ah> ah_{nullptr, ibv_destroy_ah};
  std::vector<Owned<ibv_qp>> qps_;
  uint32_t gid_index_ = 0;
  bool ethernet_ = false;
  Address address_, peer_;
  std::array<ibv_wc, 32> completions_{};
};

// Both throw, naming `what`, if a verb failed.
void check(int error, const char* what);
template <class Object>
Object* checked(Object* object, const char* what) {
  if (object == nullptr) check(errno != 0 ? errno : EIO, what);
  return object;
}

}  // namespace roced::perf
