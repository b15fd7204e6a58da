// A hostile peer: any frames reach the parser, and the QPs behind it, while those have work of their own.
#include "tests/fuzz/rig.h"

namespace roced::fuzz {
namespace {

// So that the input need not find the checksums itself, nor the lengths if `with_lengths`.
void reseal(std::span<uint8_t> frame, bool with_lengths) {
  if (frame.size() < sizeof(wire::Ethernet)) return;
  const bool ipv4 = wire::header_at<wire::Ethernet>(frame.data()).type == wire::kEtherTypeIpv4;
  const size_t least = sizeof(wire::Ethernet) + (ipv4 ? sizeof(wire::Ipv4) : sizeof(wire::Ipv6)) + sizeof(wire::Udp) +
                       sizeof(wire::Bth) + wire::kIcrcBytes;
  if (frame.size() < least) return;
  uint8_t* ip = &frame[sizeof(wire::Ethernet)];
  const size_t header = ipv4 ? sizeof(wire::Ipv4) : sizeof(wire::Ipv6);
  const size_t udp_bytes = frame.size() - sizeof(wire::Ethernet) - header;
  if (with_lengths) wire::header_at<wire::Udp>(ip + header).length = udp_bytes;
  if (with_lengths && !ipv4) wire::header_at<wire::Ipv6>(ip).payload_length = udp_bytes;
  if (auto& fields = wire::header_at<wire::Ipv4>(ip); ipv4) {
    if (with_lengths) fields.total_length = header + udp_bytes;
    fields.checksum = 0;
    fields.checksum = ~ipv4_sum(fields);
  }
  wire::seal(frame.data(), frame.size());
}

std::vector<uint8_t> make_frame(Input& input, const wire::Route& route, const wire::Headers& headers, uint32_t bytes) {
  std::vector<uint8_t> frame(wire::kMaxFrame, 0x5A);
  frame.resize(wire::write_headers(frame.data(), wire::OuterHeaders(route), headers, bytes).frame_bytes);
  if (input.rarely()) wire::mark_congestion(frame.data());
  if (input.rarely()) input.scribble(std::span(frame).first(std::min<size_t>(frame.size(), 128)));
  if (input.rarely()) frame.resize(input.around<uint16_t>(frame.size()) % wire::kMaxFrame);
  reseal(frame, input.below(2) == 0);
  return frame;
}

// Left to itself, the input makes a packet that the QP expects. More of its kind may follow, which makes a run.
test::Burst make_burst(Input& input, Rig& rig, const Rig::Qp& qp) {
  const transport::QueuePair& state = *qp.state;
  const auto usual = static_cast<uint8_t>(for_service(state.service, static_cast<wire::Opcode>(input.below(32))));
  const auto opcode = input.rarely() ? wire::Opcode::kCnp : static_cast<wire::Opcode>(input.around(usual));
  const bool multicast = input.rarely();
  wire::Route route = qp.inbound;
  if (multicast && route.source.is_ipv4()) route.destination = Rig::kGroup;
  const wire::OpcodeInfo traits = info(opcode);
  const ipc::Sge range = rig.pick_range();
  const uint32_t psn = traits.is_response() ? state.requester.unacknowledged : state.responder.expected.value();
  wire::Headers headers{
      .opcode = opcode,
      .solicited = input.rarely(),
      .ack_request = input.below(2) == 0,
      .syndrome = static_cast<wire::Syndrome>(input.any<uint8_t>()),
      .destination = multicast ? wire::kMulticastQpn : wire::Qpn{input.around(value(state.number)) & wire::kMask24},
      .psn = wire::Psn(input.around(psn)),
      .rkey = range.key,
      .address = range.address,
      .dma_length = range.length,
      .flush = input.around(wire::kFlushGlobal),
      .operand = input.around<uint64_t>(1),
      .qkey = input.around(state.attributes.qkey)};
  const std::array<uint32_t, 5> sizes{0, 256, range.length % 256, 8, 1024};
  const uint32_t bytes = input.around(input.pick(sizes)) % (wire::kMaxPayload + 1);
  test::Burst burst;
  for (uint32_t more = input.below(4);; more--) {
    burst.add(0, make_frame(input, route, headers, bytes));
    if (more == 0) return burst;
    headers.psn = wire::Psn(input.around(headers.psn.value() + 1));
    headers.rkey = input.around(headers.rkey);
    headers.address = input.around(headers.address);
    headers.dma_length = input.around(headers.dma_length);
  }
}

test::Burst make_noise(Input& input) {
  test::Burst burst;
  burst.add(0, input.bytes(input.below(256)));
  return burst;
}

void attack_with_frames(Input& input) {
  Rig rig(input);
  while (!input.empty()) {
    Rig::Qp& qp = rig.pick_qp();
    switch (input.below(16)) {
      case 0: rig.post_send(qp); break;
      case 1: rig.post_receive(qp); break;
      case 2: rig.pass_time(); [[fallthrough]];
      case 3:
      case 4: rig.step(input.rarely()); break;
      case 5: rig.change_state(qp); break;
      case 6: rig.deregister(); break;
      case 7: rig.receive(make_noise(input)); break;
      default: rig.receive(make_burst(input, rig, qp));
    }
  }
  rig.step(false);
}

}  // namespace
}  // namespace roced::fuzz

extern "C" int fuzz_frames(const uint8_t* data, size_t size) {
  roced::fuzz::Input input(data, size);
  roced::fuzz::attack_with_frames(input);
  return 0;
}
