control_sources = files(
  'block_pool.cpp', 'client.cpp', 'client_addresses.cpp', 'client_base.cpp', 'client_cqs.cpp', 'client_keys.cpp',
  'client_qps.cpp', 'client_srqs.cpp', 'cm_outbox.cpp', 'cm_service.cpp', 'device_tree.cpp', 'event_socket.cpp',
  'faults.cpp', 'management.cpp', 'nic.cpp', 'refusal_log.cpp',
)
