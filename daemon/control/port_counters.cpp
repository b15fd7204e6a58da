#include "daemon/control/port_counters.h"

namespace roced::control {

std::vector<CounterFile> counter_files(const PortCounters& port, uint64_t times_down) {
  return {
      // InfiniBand's, which count data in words of four bytes.
      {"counters/port_xmit_data", port.bytes_sent / 4},
      {"counters/port_rcv_data", port.bytes_received / 4},
      {"counters/port_xmit_packets", port.frames_sent},
      {"counters/port_rcv_packets", port.frames_received},
      {"counters/port_xmit_discards", port.unsent},
      {"counters/port_rcv_discards", port.missed},
      // Soft-RoCE's. mlx5 has the first too.
      {"hw_counters/duplicate_request", port.duplicate_requests},
      {"hw_counters/sent_pkts", port.frames_sent},
      {"hw_counters/rcvd_pkts", port.frames_received},
      {"hw_counters/send_err", port.unsent},
      {"hw_counters/link_downed", times_down},
      {"hw_counters/out_of_seq_request", port.sequence_naks_sent},
      {"hw_counters/send_rnr_err", port.rnr_naks_sent},
      {"hw_counters/completer_retry_err", port.recoveries},
      {"hw_counters/retry_exceeded_err", port.failures[kRetriesExceeded]},
      {"hw_counters/retry_rnr_exceeded_err", port.failures[kRnrRetriesExceeded]},
      // mlx5's.
      {"hw_counters/out_of_sequence", port.out_of_sequence},
      {"hw_counters/out_of_buffer", port.rnr_naks_sent + port.no_receive},
      {"hw_counters/local_ack_timeout_err", port.timeouts},
      {"hw_counters/roce_adp_retrans", port.resent_early},
      {"hw_counters/np_cnp_sent", port.cnps_sent},
      {"hw_counters/rp_cnp_handled", port.cnps_received},
      {"hw_counters/rx_icrc_encapsulated", port.bad_icrc},
      {"hw_counters/req_transport_retries_exceeded", port.failures[kRetriesExceeded]},
      {"hw_counters/req_rnr_retries_exceeded", port.failures[kRnrRetriesExceeded]},
      {"hw_counters/req_remote_access_errors", port.failures[kPeerRefusedAccess]},
      {"hw_counters/req_remote_invalid_request", port.failures[kPeerRefusedRequest]},
      {"hw_counters/resp_remote_access_errors", port.failures[kRefusedAccess]},
      {"hw_counters/resp_local_length_error", port.failures[kReceiveTooSmall]},
  };
}

}  // namespace roced::control
