// The calls that a rule can fail.
#pragma once

#include <algorithm>
#include <array>
#include <string_view>

namespace roced::ipc {

struct CallInfo {
  enum Kind {
    kOrdinary,
    kRepeated,  // by the data path, or by a wait, so that a run may make any number
    kReleases,  // so what it was given is left if it fails
  };

  std::string_view name;
  Kind kind = kOrdinary;
  // With spaces between. The headers choose among these, so they count as one call.
  std::string_view other_names = {};
};

inline constexpr auto kCalls = std::to_array<CallInfo>({
    {"ibv_get_device_list"},
    {"ibv_open_device"},
    {"ibv_close_device", CallInfo::kReleases},
    {"ibv_query_device", CallInfo::kOrdinary, "ibv_query_device_ex"},
    {"ibv_query_rt_values_ex"},
    {"ibv_query_port"},
    {"ibv_query_port_speed"},
    {"ibv_query_gid"},
    {"ibv_query_gid_type"},
    {"ibv_query_gid_ex"},
    {"ibv_query_gid_table"},
    {"ibv_query_pkey"},
    {"ibv_get_pkey_index"},
    {"ibv_get_async_event", CallInfo::kRepeated},
    {"ibv_alloc_pd"},
    {"ibv_dealloc_pd", CallInfo::kReleases},
    {"ibv_alloc_parent_domain"},
    {"ibv_alloc_td"},
    {"ibv_dealloc_td", CallInfo::kReleases},
    {"ibv_reg_mr", CallInfo::kOrdinary,
     "ibv_reg_mr_iova ibv_reg_mr_iova2 ibv_reg_mr_ex rdma_reg_msgs rdma_reg_read rdma_reg_write"},
    {"ibv_rereg_mr"},
    {"ibv_dereg_mr", CallInfo::kReleases, "rdma_dereg_mr"},
    {"ibv_advise_mr"},
    {"ibv_alloc_null_mr"},
    {"ibv_alloc_mw"},
    {"ibv_dealloc_mw", CallInfo::kReleases},
    {"ibv_bind_mw", CallInfo::kRepeated},
    {"ibv_alloc_dm"},
    {"ibv_free_dm", CallInfo::kReleases},
    {"ibv_reg_dm_mr"},
    {"ibv_memcpy_to_dm", CallInfo::kRepeated},
    {"ibv_memcpy_from_dm", CallInfo::kRepeated},
    {"ibv_import_device"},
    {"ibv_import_pd"},
    {"ibv_import_mr"},
    {"ibv_import_dm"},
    {"ibv_create_comp_channel"},
    {"ibv_destroy_comp_channel", CallInfo::kReleases},
    {"ibv_create_cq", CallInfo::kOrdinary, "ibv_create_cq_ex"},
    {"ibv_resize_cq"},
    {"ibv_modify_cq"},
    {"ibv_destroy_cq", CallInfo::kReleases},
    {"ibv_req_notify_cq", CallInfo::kRepeated},
    {"ibv_get_cq_event", CallInfo::kRepeated},
    {"ibv_poll_cq", CallInfo::kRepeated},
    {"ibv_start_poll", CallInfo::kRepeated},
    {"ibv_next_poll", CallInfo::kRepeated},
    {"ibv_create_srq", CallInfo::kOrdinary, "ibv_create_srq_ex"},
    {"ibv_modify_srq"},
    {"ibv_query_srq"},
    {"ibv_get_srq_num"},
    {"ibv_destroy_srq", CallInfo::kReleases},
    {"ibv_post_srq_recv", CallInfo::kRepeated},
    {"ibv_create_qp", CallInfo::kOrdinary, "ibv_create_qp_ex"},
    {"ibv_open_qp"},
    {"ibv_modify_qp", CallInfo::kOrdinary, "ibv_modify_qp_rate_limit"},
    {"ibv_query_qp"},
    {"ibv_destroy_qp", CallInfo::kReleases},
    {"ibv_post_send", CallInfo::kRepeated,
     "rdma_post_send rdma_post_sendv rdma_post_read rdma_post_readv rdma_post_write rdma_post_writev "
     "rdma_post_ud_send"},
    {"ibv_wr_complete", CallInfo::kRepeated},
    {"ibv_post_recv", CallInfo::kRepeated, "rdma_post_recv rdma_post_recvv"},
    {"ibv_create_ah"},
    {"ibv_create_ah_from_wc"},
    {"ibv_init_ah_from_wc"},
    {"ibv_destroy_ah", CallInfo::kReleases},
    {"ibv_resolve_eth_l2_from_gid"},
    {"ibv_attach_mcast"},
    {"ibv_detach_mcast", CallInfo::kReleases},
    {"ibv_open_xrcd"},
    {"ibv_close_xrcd", CallInfo::kReleases},
    {"roced_alloc_mr"},
    {"roced_post_fast_register", CallInfo::kRepeated},
    {"roced_post_read_invalidate", CallInfo::kRepeated},
    {"rdma_get_devices"},
    {"rdma_getaddrinfo"},
    {"rdma_create_event_channel"},
    {"rdma_create_id"},
    {"rdma_destroy_id", CallInfo::kReleases},
    {"rdma_migrate_id"},
    {"rdma_set_option"},
    {"rdma_set_local_ece"},
    {"rdma_get_remote_ece"},
    {"rdma_bind_addr"},
    {"rdma_listen"},
    {"rdma_resolve_addr"},
    {"rdma_resolve_addrinfo"},
    {"rdma_query_addrinfo"},
    {"rdma_resolve_route"},
    {"rdma_create_qp", CallInfo::kOrdinary, "rdma_create_qp_ex"},
    {"rdma_create_srq", CallInfo::kOrdinary, "rdma_create_srq_ex"},
    {"rdma_init_qp_attr"},
    {"rdma_create_ep"},
    {"rdma_get_request"},
    {"rdma_connect"},
    {"rdma_accept"},
    {"rdma_reject", CallInfo::kOrdinary, "rdma_reject_ece"},
    {"rdma_establish"},
    {"rdma_notify"},
    {"rdma_disconnect"},
    {"rdma_join_multicast", CallInfo::kOrdinary, "rdma_join_multicast_ex"},
    {"rdma_leave_multicast", CallInfo::kReleases},
    {"rdma_get_cm_event", CallInfo::kRepeated},
    {"rdma_ack_cm_event", CallInfo::kReleases},
    {"rdma_write_cm_event"},
});

// It does not compile for a name that is not in the table.
consteval uint32_t call_number(std::string_view name) {
  const auto number = static_cast<uint32_t>(std::ranges::find(kCalls, name, &CallInfo::name) - kCalls.begin());
  return kCalls.at(number).name == name ? number : 0;
}

}  // namespace roced::ipc
