// A memory window's life between any two RDMA devices. It takes roce-perf's flags, as in `window-peer send_bw -n 10`.
// The server binds a window; the client writes and reads through it, and closes it by a send-with-invalidate. At the
// end the client tries the closed window, and prints what came of that.
#include <algorithm>
#include <iostream>

#include "tests/guest/peer_program.h"

namespace roced::perf {
namespace {

constexpr uint32_t kWindowBytes = 20000;

uint8_t byte_of(uint64_t round, uint32_t offset) { return (round * 131 + offset) % 251; }

bool holds(const uint8_t* bytes, uint64_t round) {
  for (uint32_t i = 0; i < kWindowBytes; i++) {
    if (bytes[i] != byte_of(round, i)) return false;
  }
  return true;
}

void fill_for(uint8_t* bytes, uint64_t round) {
  for (uint32_t i = 0; i < kWindowBytes; i++) bytes[i] = byte_of(round, i);
}

void own_window(Endpoint& end, Peer& peer, uint64_t rounds) {
  ibv_mw* window = checked(ibv_alloc_mw(end.pd(), IBV_MW_TYPE_2), "ibv_alloc_mw");
  uint32_t key = window->rkey;
  for (uint64_t round = 0; round < rounds; round++) {
    key = ibv_inc_rkey(key);
    ibv_send_wr bind{};
    bind.opcode = IBV_WR_BIND_MW;
    bind.bind_mw = {
        window,
        key,
        {end.region(), end.address().target, kWindowBytes, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ}};
    expect(run_request(end, bind) == IBV_WC_SUCCESS, "the bind failed");
    window->rkey = key;  // Soft-RoCE's library leaves the old one there, and its driver then refuses the next bind
    swap_with(peer, key);
    swap_with(peer, "sent");
    std::span<const ibv_wc> received;
    while (received.empty()) received = end.poll_receives();
    // Soft-RoCE passes on the kernel's flag, which has the value of IBV_WC_IP_CSUM_OK.
    expect((received[0].wc_flags & (IBV_WC_WITH_INV | IBV_WC_IP_CSUM_OK)) != 0 && received[0].invalidated_rkey == key,
           "the SEND did not invalidate the window");
    expect(holds(end.target(), round), "the window holds the wrong bytes");
    end.post_receive(0);
  }
  swap_with(peer, "closed");
  swap_with(peer, "tried");
  expect(holds(end.target(), rounds - 1), "a WRITE came through the closed window");
  check(ibv_dealloc_mw(window), "ibv_dealloc_mw");
}

void use_window(Endpoint& end, Peer& peer, uint64_t address, uint64_t rounds) {
  uint32_t key = 0;
  const auto run = [&](ibv_wr_opcode opcode, const uint8_t* local, uint32_t bytes) {
    ibv_sge sge{reinterpret_cast<uint64_t>(local), bytes, end.region()->lkey};
    ibv_send_wr request{};
    request.opcode = opcode;
    request.sg_list = &sge;
    request.num_sge = bytes != 0 ? 1 : 0;
    request.invalidate_rkey = key;
    request.wr.rdma = {address, key};
    return run_request(end, request);
  };
  for (uint64_t round = 0; round < rounds; round++) {
    key = swap_with(peer, "ready");
    fill_for(end.source(), round);
    expect(run(IBV_WR_RDMA_WRITE, end.source(), kWindowBytes) == IBV_WC_SUCCESS, "the WRITE failed");
    expect(run(IBV_WR_RDMA_READ, end.target(), kWindowBytes) == IBV_WC_SUCCESS, "the READ failed");
    expect(holds(end.target(), round), "the READ gave the wrong bytes");
    expect(run(IBV_WR_SEND_WITH_INV, nullptr, 0) == IBV_WC_SUCCESS, "the SEND failed");
    swap_with(peer, "sent");
  }
  swap_with(peer, "closed");
  fill_for(end.source(), rounds);
  std::cout << "the late WRITE: " << ibv_wc_status_str(run(IBV_WR_RDMA_WRITE, end.source(), 64)) << '\n';
  swap_with(peer, "tried");
}

void run_window_peer(const Options& options) {
  Endpoint end(options, options.device);
  Peer peer(options);
  const Address theirs = connect_to(peer, end);
  options.server.empty() ? own_window(end, peer, options.iterations)
                         : use_window(end, peer, theirs.target, options.iterations);
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) { return roced::perf::run_program(argc, argv, roced::perf::run_window_peer); }
