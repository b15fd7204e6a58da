// Two moments at which a responder's answer to a duplicate is out of date: after a READ, and after a reset. The network
// is to lose the first WRITE of 100 bytes, and all WRITEs of 200. Run it as `probing-peer write_bw`.
#include "tests/guest/peer_program.h"

namespace roced::perf {
namespace {

void reset(const Options& options, const Endpoint& end) {
  ibv_qp_attr to{};
  check(ibv_modify_qp(end.qp(0), &to, IBV_QP_STATE), "moving a QP to RESET");
  to.qp_state = IBV_QPS_INIT;
  to.port_num = options.port;
  to.qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ;
  check(ibv_modify_qp(end.qp(0), &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
        "moving a QP to INIT");
}

void run_probing_peer(const Options& options) {
  Endpoint end(options, options.device);
  Peer peer(options);
  const bool requests = !options.server.empty();
  Address theirs = connect_to(peer, end);
  const auto run = [&](ibv_wr_opcode opcode, uint32_t bytes, int unsignaled_before = 0) {
    ibv_sge sge{end.address().target, bytes, end.region()->lkey};
    ibv_send_wr request{};
    request.opcode = opcode;
    request.sg_list = &sge;
    request.num_sge = 1;
    request.wr.rdma = {theirs.target, theirs.rkey};
    for (int i = 0; i < unsignaled_before; i++) end.post(0, request);
    return ibv_wc_status_str(run_request(end, request));
  };
  if (requests) {
    std::cout << "before: " << run(IBV_WR_RDMA_WRITE, 8) << ", " << run(IBV_WR_RDMA_READ, 8) << '\n';
    std::cout << "lost once: " << run(IBV_WR_RDMA_WRITE, 100) << '\n';
  }
  swap_with(peer, "done");
  reset(options, end);
  theirs = connect_to(peer, end);  // at the same PSN
  if (requests) std::cout << "lost for good: " << run(IBV_WR_RDMA_WRITE, 200, 2) << '\n';
  swap_with(peer, "done");
}

}  // namespace
}  // namespace roced::perf

int main(int argc, char** argv) { return roced::perf::run_program(argc, argv, roced::perf::run_probing_peer); }
