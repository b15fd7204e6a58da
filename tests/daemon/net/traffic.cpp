#include "tests/daemon/net/traffic.h"

#include <arpa/inet.h>

#include <cstring>

namespace roced::test {
namespace {

ibv_gid gid_of(const std::string& address) {
  ibv_gid gid{};
  const std::string text = address.find(':') == std::string::npos ? "::ffff:" + address : address;
  REQUIRE(inet_pton(AF_INET6, text.c_str(), gid.raw) == 1);
  return gid;
}

const Daemon& in_use(const Host& host) {
  host.daemon->use();
  return *host.daemon;
}

// Gives the errno.
int aim(const Qp& qp, uint32_t peer, int gid_index, const std::string& address, ibv_mtu mtu, const Marks& marks) {
  ibv_qp_attr to{};
  to.port_num = to.ah_attr.port_num = to.ah_attr.is_global = 1;
  to.ah_attr.grh = {gid_of(address), 0, static_cast<uint8_t>(gid_index), marks.hop_limit, marks.traffic_class};
  to.ah_attr.sl = marks.service_level;
  to.qp_access_flags = kRemote;
  to.path_mtu = mtu;
  to.dest_qp_num = peer;
  to.max_rd_atomic = to.max_dest_rd_atomic = 16;
  to.min_rnr_timer = 12;
  to.timeout = marks.timeout;
  to.retry_cnt = to.rnr_retry = 7;
  const auto step = [&](ibv_qp_state state, int mask) {
    to.qp_state = state;
    return ibv_modify_qp(qp.qp, &to, mask | IBV_QP_STATE);
  };
  REQUIRE(step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS) == 0);
  const int error = step(IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
  if (error != 0) return error;
  return step(IBV_QPS_RTS,
              IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
}

}  // namespace

Cable::Cable() {
  one.plug("eth0", two, "eth0");
  one.run("ip addr add 192.0.2.1/24 dev eth0; ip addr add 2001:db8::1/64 dev eth0 nodad");
  two.run("ip addr add 192.0.2.2/24 dev eth0; ip addr add 2001:db8::2/64 dev eth0 nodad");
}

void Cable::start(const std::string& kind, const std::string& flags) {
  for (const int host : {1, 2}) start(host, kind, flags);
}

void Cable::start(int host, const std::string& kind, const std::string& flags) {
  Host& on = host == 1 ? one : two;
  standalone = !kind.starts_with("af_") && kind != "udp";
  const std::string port =
      kind == "dpdk"    ? "--dpdk net_af_packet0,iface=eth0"
      : kind == "tap"   ? "--dpdk net_tap0,iface=tap0"
      : kind == "vhost" ? (host == 1 ? "--dpdk net_vhost0,iface=" : "--eal=--no-huge --dpdk net_virtio_user0,path=") +
                              directory / "link"
      : kind == "shared_link" ? "--shared-link " + directory / "link"
                              : "--interface eth0 --driver " + kind;
  const std::string addresses = " --address " + address(host) + "/24 --address " + address(host, true) + "/64";
  on.start_daemon(port + (standalone ? addresses : "") + " " + flags, kind == "udp" ? kPowerless : "");
  if (kind != "tap") return;
  // DPDK gives the kernel's side of the tap its own MAC address, which a bridge would keep frames for.
  on.run(
      "ip link show br0 || { ip link add br0 up type bridge; ip link set eth0 master br0; }\n"
      "ip link set tap0 address 02:00:00:00:00:0" +
      std::to_string(host) + " master br0");
}

std::string Cable::address(int host, bool ipv6) const {
  if (standalone) return (ipv6 ? "2001:db8:1::" : "198.51.100.") + std::to_string(host);
  return (ipv6 ? "2001:db8::" : "192.0.2.") + std::to_string(host);
}

End::End(const Host& host, int number) : daemon(in_use(host)), device(number) {}

ibv_port_attr End::port() const {
  ibv_port_attr attributes{};
  REQUIRE(ibv_query_port(device.context, 1, &attributes) == 0);
  return attributes;
}

int End::gid_index(const std::string& address) const {
  const ibv_gid wanted = gid_of(address);
  for (int index = 0, size = port().gid_tbl_len; index < size; index++) {
    ibv_gid gid{};
    if (ibv_query_gid(device.context, 1, index, &gid) == 0 && std::memcmp(&gid, &wanted, sizeof gid) == 0) return index;
  }
  return -1;
}

bool End::sees(ibv_event_type event) const {
  return eventually([&] { return std::ranges::count(device.events(), event) != 0; });
}

int End::reach(const std::string& from, const std::string& to) {
  return aim(device.add_qp(), 1234, gid_index(from), to, IBV_MTU_256, {});
}

void End::flood(const std::string& from, const std::string& to) const {
  ibv_qp_init_attr wanted{};
  wanted.send_cq = wanted.recv_cq = ibv_create_cq(device.context, 16, nullptr, nullptr, 0);
  wanted.cap = {16, 1, 1, 1, 0};
  wanted.qp_type = IBV_QPT_UD;
  const Qp sender(ibv_create_qp(device.pd, &wanted));
  REQUIRE(sender.qp != nullptr);
  ibv_qp_attr next{};
  next.port_num = next.ah_attr.port_num = next.ah_attr.is_global = 1;
  for (const auto& [state, mask] : {std::pair{IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY},
                                    {IBV_QPS_RTR, 0},
                                    {IBV_QPS_RTS, IBV_QP_SQ_PSN}}) {
    next.qp_state = state;
    REQUIRE(ibv_modify_qp(sender.qp, &next, mask | IBV_QP_STATE) == 0);
  }
  next.ah_attr.grh = {gid_of(to), 0, static_cast<uint8_t>(gid_index(from)), 64, 0};
  ibv_send_wr datagram{};
  datagram.opcode = IBV_WR_SEND;
  datagram.wr.ud = {ibv_create_ah(device.pd, &next.ah_attr), 2, 0};
  REQUIRE(datagram.wr.ud.ah != nullptr);
  const ibv_sge payload = near.sge(0, 128U << port().active_mtu);
  for (int i = 0; i < 10'000; i++) {
    REQUIRE(sender.post(datagram, {payload}) == 0);
    REQUIRE(sender.sent().status == IBV_WC_SUCCESS);
  }
}

Flow::Flow(End& from, const std::string& source, End& to, const std::string& destination, const Marks& marks)
    : a(from.device.add_qp()), b(to.device.add_qp()), from_(from), to_(to) {
  REQUIRE(eventually([&] {
    return from.port().state == IBV_PORT_ACTIVE && to.port().state == IBV_PORT_ACTIVE && from.gid_index(source) >= 0 &&
           to.gid_index(destination) >= 0;
  }));
  const ibv_mtu mtu = std::min(from.port().active_mtu, to.port().active_mtu);
  REQUIRE(aim(a, b.qp->qp_num, from.gid_index(source), destination, mtu, marks) == 0);
  REQUIRE(aim(b, a.qp->qp_num, to.gid_index(destination), source, mtu, marks) == 0);
}

void Flow::exercise(int rounds) {
  static uint32_t salt = 0;
  for (int round = 0; round < rounds; round++) {
    from_.near.fill(++salt);
    REQUIRE(write() == IBV_WC_SUCCESS);
    REQUIRE_SAME(to_.far.bytes, from_.near.bytes);

    REQUIRE(a.run(IBV_WR_RDMA_READ, {from_.far.all()}, to_.near.fill(++salt).all()) == IBV_WC_SUCCESS);
    REQUIRE_SAME(from_.far.bytes, to_.near.bytes);

    constexpr size_t kOddSize = 70001;
    a.receive({from_.far.all()});
    REQUIRE(b.run(IBV_WR_SEND, {to_.near.fill(++salt).sge(0, kOddSize)}) == IBV_WC_SUCCESS);
    REQUIRE(a.received().byte_len == kOddSize);
    REQUIRE_SAME(from_.far.part(0, kOddSize), to_.near.part(0, kOddSize));

    auto& word = *reinterpret_cast<uint64_t*>(to_.far.bytes.data());
    const uint64_t before = word;
    REQUIRE(a.run(IBV_WR_ATOMIC_FETCH_AND_ADD, {from_.far.sge(0, 8)}, to_.far.sge(0, 8)) == IBV_WC_SUCCESS);
    REQUIRE(word == before + 1);
  }
}

}  // namespace roced::test
