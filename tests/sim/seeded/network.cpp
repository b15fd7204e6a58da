#include "tests/sim/seeded/network.h"

#include "daemon/transport/path.h"
#include "daemon/wire/parse.h"
#include "ipc/rings.h"
#include "tests/sim/seeded/arena.h"

namespace roced::seeded {

Network::Network(Scene& scene, uint32_t workers)
    : scene_(scene), latency_(1us + scene.dice.up_to(40us)), arriving_(workers), stale_answers_(scene.dice.one_in(3)) {
  Dice& dice = scene.dice;
  for (uint32_t* odds : {&odds_.loss, &odds_.duplicate, &odds_.reorder, &odds_.delay, &odds_.corruption}) {
    *odds = dice.pick({0, 0, 300, 100, 30, 10});
  }
  odds_.mark = dice.pick({0, 0, 50, 5});
  odds_.partition = dice.pick({0, 0, 1000, 200});
}

void Network::inspect(const test::Decoded& packet) {
  const bool answers = info(packet.opcode).has(wire::kAeth);
  scene_.trace("frame to qp {}: opcode {:02x} psn {:06x} syndrome {:02x}, {} bytes", value(packet.destination),
               static_cast<int>(packet.opcode), packet.psn.value(), answers ? static_cast<int>(packet.syndrome) : 0,
               packet.payload.size());
  const bool lists_gaps = answers && packet.syndrome == wire::Syndrome::kSequenceError;  // and has no data
  expect(lists_gaps || std::memchr(packet.payload.data(), Arena::kPoison, packet.payload.size()) == nullptr,
         "nothing is read through a dead key, or for a request that has completed");
  scene_.tally.frames++;
  if (packet.packet.is_ipv4()) scene_.note("IPv4");
  if (!packet.packet.is_ipv4()) scene_.note("IPv6");
  if (packet.psn.value() == wire::kMask24) scene_.note("PSN wrap");
  if (answers && is_rnr(packet.syndrome)) history(packet.destination).rnr_naks++;
}

void Network::note_response(const test::Decoded& packet, const Frame& frame) {
  LastAck& last = last_acks_[packet.destination];
  const bool is_ack = without_service(packet.opcode) == wire::Opcode::kAcknowledge;
  last.peer_is_known |= packet.reading != 0 || (!is_ack && packet.syndrome == wire::Syndrome::kSequenceError);
  if (is_ack && wire::is_ack(packet.syndrome)) last = {frame, false, last.peer_is_known};
  if (info(packet.opcode).operation == wire::Operation::kReadResponse && !packet.payload.empty()) last.is_stale = true;
}

// The two QPs of a connection differ in their last bit. Of empty WRITEs, only probes have no address in the arena.
bool Network::answer_as_soft_roce(const test::Decoded& packet, Time due) {
  const bool is_probe = without_service(packet.opcode) == wire::Opcode::kWriteOnly && packet.dma_length == 0 &&
                        packet.address == packet.rkey;
  const LastAck& last = last_acks_[wire::Qpn{value(packet.destination) ^ 1}];
  if (!is_probe || !last.frame || !last.is_stale || last.peer_is_known) return false;
  record(*last.frame, "stale answer to a probe", due);
  carry(*last.frame, due);
  return true;
}

bool Network::is_cut(uint32_t device) {
  Dice& dice = scene_.dice;
  if (odds_.partition == 0) return false;
  if (dice.one_in(odds_.partition)) {
    cut_until_[device] = scene_.now + dice.up_to(dice.pick({300us, 3000us, 20000us}));
    if (dice.one_in(2)) cut_until_[1 - device] = cut_until_[device];
  }
  return scene_.now < cut_until_[device];
}

// The Ethernet header is spared, since a link's own checksum guards it. A CRC-32 finds any three wrong bits.
void Network::damage(std::vector<uint8_t>& bytes) {
  Dice& dice = scene_.dice;
  if (dice.one_in(8)) {
    scene_.note("truncation");
    return bytes.resize(dice.below(bytes.size()));
  }
  for (uint32_t flips = dice.between(1, 3); flips != 0; flips--) {
    const uint32_t at = dice.between(sizeof(wire::Ethernet), bytes.size() - 1);
    bytes[at] ^= 1U << dice.below(8);
  }
}

void Network::record(const Frame& frame, Occurrence fault, Time until) {
  scene_.trace("  {}", kOccurrences[fault.index]);
  scene_.note(fault);
  history(frame.meant).faults.push_back(until);
}

void Network::send(uint32_t link, std::span<const uint8_t> bytes) {
  test::Decoded packet;
  expect(test::decode_frame(bytes, packet) == wire::Drop::kNone, "every frame that is sent is well formed");
  inspect(packet);

  Dice& dice = scene_.dice;
  const uint32_t device = transport::device_of(link);
  const bool looped = link == transport::loopback_link(device);
  if (looped) scene_.note("loopback");
  Frame frame{looped ? link : transport::wire_link(1 - device), packet.destination, {bytes.begin(), bytes.end()}};
  Time due = scene_.now + latency_;
  if (stale_answers_ && info(packet.opcode).is_response()) note_response(packet, frame);
  if (stale_answers_ && answer_as_soft_roce(packet, due + latency_)) return;
  if (!looped && is_cut(device)) return record(frame, "partition", due);
  if (dice.one_in(odds_.loss)) return record(frame, "loss", due);
  if (dice.one_in(odds_.mark)) {
    wire::mark_congestion(frame.bytes.data());
    scene_.note("ECN mark");
  }
  if (dice.one_in(odds_.duplicate)) {
    const Time again = due + dice.up_to(dice.pick({1us, 100us, 3000us}));
    record(frame, "duplicate", again);
    history(frame.meant).duplicates++;
    carry(frame, again);
  }
  if (dice.one_in(odds_.corruption)) {
    damage(frame.bytes);
    record(frame, "corruption", due);
  }
  if (dice.one_in(odds_.reorder)) record(frame, "reorder", due += dice.up_to(30us));
  if (dice.one_in(odds_.delay)) record(frame, "delay", due += dice.up_to(3ms));
  carry(std::move(frame), due);
}

// As in the daemon, a frame goes to the owner of the QP that it names, and a multicast frame to every worker.
void Network::carry(Frame frame, Time due) {
  const wire::Qpn named = wire::peek_destination(frame.bytes).value_or(frame.meant);
  if (named == wire::kMulticastQpn) {
    for (auto& frames : arriving_) frames.emplace(due, frame);
  } else {
    arriving_[ipc::qp_owner(value(named), arriving_.size())].emplace(due, std::move(frame));
  }
}

bool Network::receive(uint32_t worker, Frame& frame) {
  auto& frames = arriving_[worker];
  if (frames.empty() || frames.begin()->first > scene_.now) return false;
  frame = std::move(frames.extract(frames.begin()).mapped());
  return true;
}

Time Network::next_arrival() const {
  Time next = Time::max();
  for (const auto& frames : arriving_) {
    if (!frames.empty()) next = std::min(next, frames.begin()->first);
  }
  return next;
}

void Network::purge(wire::Qpn qpn) {
  for (auto& frames : arriving_) std::erase_if(frames, [&](const auto& entry) { return entry.second.meant == qpn; });
  histories_.erase(qpn);
  last_acks_[qpn].is_stale = true;
  last_acks_[qpn].peer_is_known = false;
}

}  // namespace roced::seeded
