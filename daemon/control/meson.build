control_sources = files(
  'device_limits.cpp', 'port_counters.cpp',
  'cm_outbox.cpp', 'cm_service.cpp', 'device_tree.cpp', 'event_socket.cpp', 'faults.cpp', 'management.cpp',
  'qp_placement.cpp', 'refusal_log.cpp', 'shared_keys.cpp', 'shared_state.cpp', 'strands.cpp', 'users.cpp', 'worker_pool.cpp',
  'objects/block_pool.cpp', 'objects/client.cpp', 'objects/client_addresses.cpp', 'objects/client_base.cpp',
  'objects/client_copies.cpp', 'objects/client_cqs.cpp', 'objects/client_keys.cpp', 'objects/client_qps.cpp', 'objects/client_srqs.cpp',
  'objects/client_xrc.cpp', 'objects/imports.cpp', 'objects/xrc_target.cpp', 'xrc_domains.cpp',
  'objects/carry.cpp', 'objects/carry_objects.cpp', 'objects/client_workers.cpp',
  'rules/events.cpp', 'rules/holds.cpp', 'rules/rule_book.cpp', 'rules/rule_requests.cpp',
)
