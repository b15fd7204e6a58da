#include "tests/sim/seeded/receive_checks.h"

#include "tests/sim/seeded/checks.h"
#include "tests/sim/seeded/leases.h"

namespace roced::seeded {
namespace {

using Message = Session::Message;

uint32_t header_bytes(const End& end) { return end.service() == Service::kUd ? kGrhBytes : 0; }

bool has_header_of(const World& world, const Work& work, const End& end, const Receive& receive) {
  std::array<uint8_t, kGrhBytes> header{};
  world.arena.read(receive.buffer, header);
  const wire::Route route = (work.multicast ? path_to_group(work.from->device, work.ipv6)
                                            : path_between(work.from->device, end.device, work.ipv6))
                                .route;
  if (work.ipv6) {
    const auto& ip = wire::header_at<wire::Ipv6>(header.data());
    return header[0] >> 4 == 6 && ip.source == route.source.bytes && ip.destination == route.destination.bytes;
  }
  const auto& ip = wire::header_at<wire::Ipv4>(&header[20]);
  return std::count(header.begin(), header.begin() + 20, 0) == 20 && wire::ipv4_sum(ip) == 0xFFFF &&
         ip.source == route.source.ipv4() && ip.destination == route.destination.ipv4();
}

// Whether the completion and the buffer are just what this request should bring about.
bool is_delivery_of(const World& world, const Work& work, const End& end, const Receive& receive,
                    const ipc::Completion& completion) {
  const bool datagram = end.service() == Service::kUd, invalidates = work.op == Op::kSendInvalidate;
  const int flags = (datagram ? IBV_WC_GRH : 0) | (has_immediate(work.op) ? IBV_WC_WITH_IMM : 0) |
                    (invalidates ? IBV_WC_WITH_INV : 0);
  if (work.flawed || completion.byte_length != header_bytes(end) + work.length || completion.flags != flags)
    return false;
  if (work.other_srq != receive.other_srq) return false;
  if (has_immediate(work.op) && completion.immediate != work.id) return false;
  if (invalidates && completion.immediate != work.ends->key) return false;
  if (!is_send(work.op)) return completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM;
  if (datagram && (completion.source_qpn != work.from->number || !has_header_of(world, work, end, receive)))
    return false;
  return completion.opcode == IBV_WC_RECV && (work.length == 0 || !receive.bad_key) &&
         world.arena.holds(receive.buffer, header_bytes(end), {work.data, work.length});
}

Message& match_reliable(World& world, End& end, const Receive& receive, const ipc::Completion& completion) {
  Session& session = end.session;
  expect(session.next_incoming < session.incoming.size(), "RC delivers no more messages than were sent");
  Message& message = session.incoming[session.next_incoming++];
  expect(is_delivery_of(world, *message.work, end, receive, completion),
         "RC delivers each message in order and intact");
  for (const auto& sent = end.peer->session.works; sent[session.peer_works_checked] != message.work;) {
    Work& earlier = *sent[session.peer_works_checked++];
    if (!is_write(earlier.op)) continue;
    settle(world, earlier);
    expect(earlier.arrived == earlier.length, "a WRITE lands before a later message is delivered");
  }
  return message;
}

// UC and UD deliver a message again, or late, if the network does. Short messages can be alike, so this takes the
// most innocent reading.
Message& match_unreliable(World& world, End& end, const Receive& receive, const ipc::Completion& completion) {
  Session& session = end.session;
  Network& network = world.cluster.network;
  Message* found = nullptr;
  for (size_t i = 0; i < session.incoming.size(); i++) {
    Message& message = session.incoming[(session.next_incoming + i) % session.incoming.size()];
    if (!is_delivery_of(world, *message.work, end, receive, completion)) continue;
    if (found == nullptr || message.deliveries == 0) found = &message;
    if (message.deliveries == 0) break;
  }
  expect(found != nullptr, "UC and UD deliver only whole messages that were sent to the QP");
  const Network::History& history = network.history(end.core.number);
  const uint32_t duplicates =
      history.duplicates + (end.in_groups ? network.history(wire::kMulticastQpn).duplicates : 0);
  if (found->deliveries != 0) expect(++session.repeats <= duplicates, "UC and UD repeat only what the network repeats");
  const size_t index = found - session.incoming.data();
  expect(end.service() == Service::kUd || index >= session.next_incoming || !history.faults.empty(),
         "UC keeps the order that the network keeps");
  session.next_incoming = std::max(session.next_incoming, index + 1);
  return *found;
}

void check_delivery(World& world, End& end, const Receive& receive, const ipc::Completion& completion) {
  Message& message = end.is_reliable() ? match_reliable(world, end, receive, completion)
                                       : match_unreliable(world, end, receive, completion);
  Work& work = *message.work;
  message.deliveries++;
  work.delivered = true;
  if (is_send(work.op)) {
    world.arena.accept_any(receive.buffer, completion.byte_length);
  } else {
    settle(world, work);
    expect(work.arrived == work.length, "a WRITE has landed when its immediate is delivered");
  }
  if (work.ends != nullptr) bury(world, *work.ends);
  if (work.multicast) world.note("multicast");
}

void check_failed_receive(World& world, End& end, const Receive& receive, uint8_t status) {
  Session& session = end.session;
  expect(end.state() == IBV_QPS_ERR, "a receive fails only with its QP");
  if (!receive.bad_key) world.arena.accept_any(receive.buffer, receive.buffer.length);
  if (status == IBV_WC_WR_FLUSH_ERR) return;
  const Work* work =
      session.next_incoming < session.incoming.size() ? session.incoming[session.next_incoming].work : nullptr;
  expect(end.is_reliable() && work != nullptr, "a receive fails only for a message");
  expect((status == IBV_WC_LOC_ACCESS_ERR && session.may_refuse && (work->flawed || work->remote_lease != nullptr)) ||
             (status == IBV_WC_LOC_PROT_ERR && receive.bad_key) ||
             (status == IBV_WC_LOC_LEN_ERR && work->length > receive.buffer.length),
         "a receive fails only for a reason, and with that reason's status");
  if (status == IBV_WC_LOC_ACCESS_ERR) world.note("LOC_ACCESS_ERR");
  session.error_explained = true;
}

}  // namespace

void check_receive_completion(World& world, End& end, const ipc::Completion& completion) {
  Session& session = end.session;
  expect(completion.wr_id < world.receives.size(), "a completion names a receive that was posted");
  Receive& receive = world.receives[completion.wr_id];
  expect(!std::exchange(receive.completed, true), "a receive completes only once");
  if (end.uses_srq()) {
    expect(receive.owner == nullptr && receive.device == end.device, "a QP takes receives from its own SRQ");
    expect(!session.last_wqe_seen, "no receive completes after the last-WQE event");
    world.srq_completions[end.device]++;
    world.srq_workers[end.device] |= 1U << end.worker.runtime.worker;
    world.note("SRQ receive");
  } else {
    expect(session.received < session.receives.size() && session.receives[session.received++] == &receive,
           "receives complete in the order of posting");
  }
  if (completion.status == IBV_WC_SUCCESS) {
    check_delivery(world, end, receive, completion);
  } else {
    check_failed_receive(world, end, receive, completion.status);
  }
  // UC may have begun other messages in the buffer, and abandoned them.
  if (end.service() == Service::kUc) world.arena.accept_any(receive.buffer, receive.buffer.length);
  expect(world.arena.is_accounted_for(receive.buffer), "a receive buffer changes no further than its message reaches");
}

}  // namespace roced::seeded
