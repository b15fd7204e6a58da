// The connection manager between hostile clients and a hostile network. Its own datagrams come back to it, lost,
// repeated, reordered or changed, among made-up ones.
#include <deque>

#include "daemon/cm/manager.h"
#include "ipc/support/error.h"
#include "tests/fuzz/input.h"

namespace roced::fuzz {
namespace {

using namespace std::chrono_literals;

class CmWorld : cm::Host {
 public:
  explicit CmWorld(Input& input) : input_(input) {
    for (const cm::Caller& caller : callers_) channels_.push_back(manager_.serve(caller, ipc::CmCreateChannel{}).value);
  }
  virtual ~CmWorld() = default;

  void act() {
    try {
      choose();
    } catch (const ipc::Error&) {
      return;  // any other exception would end the daemon
    }
  }

  void check_all_is_freed() {
    for (const cm::Caller& caller : callers_) manager_.remove_client(caller.client);
    for (int i = 0; i < 10'000 && manager_.next_deadline() != cm::kNever; i++)
      manager_.advance(now_ = std::max(now_, manager_.next_deadline()));
    insist(manager_.ids().empty() && manager_.agent().connections().empty(), "nothing outlasts the clients for ever");
  }

 private:
  static constexpr uint16_t kPort = 7471;
  static wire::Gid gid(uint32_t device) { return wire::Gid::from_ipv4({192, 0, 2, static_cast<uint8_t>(device + 1)}); }

  const std::vector<cm::Device>& devices() const override { return devices_; }
  std::optional<cm::PeerPath> peer_path_to(const wire::Gid& destination) override {
    if (!destination.is_ipv4()) return std::nullopt;
    return cm::PeerPath{0, gid(0), destination};
  }
  int reach(const cm::PeerPath& /*way*/) override {
    return !input_.rarely() ? 0 : input_.rarely() ? EHOSTUNREACH : EINPROGRESS;
  }
  void send(const cm::PeerPath& peer_path, const cm::Mad& mad) override {
    insist(cm::decode(mad).has_value(), "every datagram that is sent is well formed");
    const uint32_t device = peer_path.remote == gid(0) ? 0 : 1;
    if (in_flight_.size() < 64) in_flight_.emplace_back(cm::PeerPath{device, gid(device), peer_path.local}, mad);
  }
  void wake(uint32_t /*channel*/, bool /*first*/) override {}

  template <class Request>
  auto ask(Request request) {
    if (input_.rarely()) input_.scribble_on(request);
    bool was_anothers = false;
    if constexpr (requires { request.id; }) {
      const auto found = manager_.ids().find(request.id);
      was_anothers = found != manager_.ids().end() && found->second.client != callers_[caller_].client;
    }
    const auto reply = manager_.serve(callers_[caller_], request);
    insist(!was_anothers, "no request is served on another client's id");
    return reply;
  }

  uint32_t new_id() {
    constexpr std::array<std::array<uint32_t, 2>, 3> kKinds{
        {{RDMA_PS_TCP, IBV_QPT_RC}, {RDMA_PS_UDP, IBV_QPT_UD}, {RDMA_PS_IB, IBV_QPT_UC}}};
    const auto [space, type] = input_.pick(kKinds);
    return ids_.emplace_back(ask(ipc::CmCreateId{{}, channels_[caller_], space, type}).value);
  }

  void deliver() {
    if (in_flight_.empty()) return;
    const auto place = in_flight_.begin() + input_.below(in_flight_.size());
    auto [peer_path, mad] = *place;
    if (!input_.rarely()) in_flight_.erase(place);
    if (input_.below(4) == 3) input_.scribble(mad);
    if (input_.rarely()) mad[17] = static_cast<uint8_t>(cm::Kind::kReq) + input_.below(9);  // another kind
    if (!input_.rarely()) manager_.receive(peer_path, mad);
  }

  void make_up_datagram() {
    cm::Message message{.kind = static_cast<cm::Kind>(static_cast<uint16_t>(cm::Kind::kReq) + input_.below(9))};
    for (const auto& [number, connection] : manager_.agent().connections()) {
      message.remote_id = connection.local_id;
      message.local_id = connection.remote_id;
      message.transaction = connection.transaction;
      message.qpn = connection.local_qpn;
      if (input_.below(2) == 0) break;
    }
    cm::Mad mad = cm::encode(message);
    input_.scribble(mad);
    if (input_.rarely()) std::ranges::copy(input_.bytes(mad.size()), mad.begin());
    const uint32_t device = input_.below(2);
    manager_.receive({device, gid(device), gid(1 - device)}, mad);
  }

  void choose() {
    using namespace ipc;
    caller_ = input_.below(callers_.size());
    const uint32_t id = ids_[ids_.size() - 1 - input_.below(ids_.size())], channel = channels_[caller_];
    const CmAddress address{input_.rarely() ? CmIp{} : gid(1).bytes, kPort, 0, 0};
    const CmParameters parameters{0x20 + input_.below(4), 1, 1, 0, 7, 7, 0, 8, {}};
    switch (input_.below(32)) {
      case 0: ask(CmBind{{}, new_id(), address}), ask(CmListen{{}, ids_.back(), 2}); break;
      case 1:
        ask(CmResolveAddress{{}, new_id(), 100, 0, address});
        ask(CmResolveRoute{{}, ids_.back()});
        [[fallthrough]];
      case 2: ask(CmConnect{{}, ids_.back(), parameters}); break;
      case 3:
      case 4: ids_.push_back(ask(CmGetEvent{{}, channel}).event.id); break;
      case 5: ask(CmAccept{{}, id, parameters}); break;
      case 6: ask(CmReject{{}, id, 0, parameters}); break;
      case 7: ask(CmEstablish{{}, id}); break;
      case 8: ask(CmNotify{{}, id}); break;
      case 9: ask(CmDisconnect{{}, id}); break;
      case 10: ask(CmDestroyId{{}, id}); break;
      case 11: ask(CmQueryQp{{}, id, input_.below(5)}); break;
      case 12: ask(CmSetOption{{}, id, input_.below(4), input_.below(40)}); break;
      case 13: ask(CmMigrate{{}, id, channel}); break;
      case 14: channels_[caller_] = ask(CmCreateChannel{}).value; break;
      case 15: ask(CmDestroyChannel{{}, input_.around(channel)}); break;
      case 16: ask(CmJoin{{}, id, wire::Gid::from_ipv4({239, 0, 0, 1}).bytes}); break;
      case 17:
        new_id();
        if (input_.rarely()) ask(CmRaise{{}, id, input_.below(20), 0, {}});
        break;
      case 18: ask(CmBind{{}, id, address}); break;
      case 19: ask(CmListen{{}, id, 1}); break;
      case 20: manager_.remove_client(callers_[caller_].client); break;
      case 21: change_device(); break;
      case 22: manager_.advance(now_ += 1ms * (1 << input_.below(20))); break;
      case 23:
      case 24: make_up_datagram(); break;
      default: deliver();
    }
  }

  void change_device() {
    const uint32_t number = input_.below(2);
    devices_[number].up = input_.below(2) == 0;
    devices_[number].gids[0] = input_.below(2) == 0 ? gid(number) : wire::Gid{};
    manager_.devices_changed();
  }

  Input& input_;
  std::vector<cm::Device> devices_{{1, IBV_MTU_4096, true, 1, {gid(0)}}, {2, IBV_MTU_1024, true, 2, {gid(1)}}};
  const std::array<cm::Caller, 2> callers_{{{1, 0, true}, {2, 1000, false}}};
  cm::Manager manager_{*this, 1, {{8, 12}, {3, 5}, {8, 12}, 4, 4}};
  std::vector<uint32_t> channels_, ids_{0};
  std::deque<std::pair<cm::PeerPath, cm::Mad>> in_flight_;
  uint32_t caller_ = 0;
  cm::Time now_{};
};

}  // namespace
}  // namespace roced::fuzz

extern "C" int fuzz_cm(const uint8_t* data, size_t size) {
  roced::fuzz::Input input(data, size);
  roced::fuzz::CmWorld world(input);
  while (!input.empty()) world.act();
  world.check_all_is_freed();
  return 0;
}
