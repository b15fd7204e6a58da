control_sources = files(
  'block_pool.cpp', 'client.cpp', 'client_addresses.cpp', 'client_base.cpp', 'client_cqs.cpp', 'client_keys.cpp',
  'client_qps.cpp', 'client_srqs.cpp', 'faults.cpp', 'listener.cpp', 'management.cpp', 'nic.cpp', 'refusal_log.cpp',
  'porter.cpp', 'requests.cpp', 'server.cpp', '../worker/carrier.cpp',
)
