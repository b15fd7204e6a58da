# The directed tests, which are part of unit-tests.
transport_test_sources = files(
  'burst_test.cpp', 'congestion_test.cpp', 'copied_test.cpp', 'dead_path_test.cpp',
  'flushed_keys_test.cpp', 'loss_test.cpp', 'hardware_peer_test.cpp',
  'paths_test.cpp', 'moderation_test.cpp', 'random_test.cpp',
  'requester_test.cpp', 'responder_test.cpp', 'revocation_test.cpp', 'shared_queues_test.cpp',
  'states_test.cpp', 'tenants_test.cpp', 'unreliable_test.cpp', 'witness_test.cpp', 'xrc_test.cpp',
)
