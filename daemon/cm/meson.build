# The connection manager: its pure core, and the files of control/ that serve it to clients.
system_cm = dependency('librdmacm')
cm_headers = system_cm.partial_dependency(compile_args: true, includes: true)
cm_dep = declare_dependency(dependencies: cm_headers,
  link_with: static_library('cm',
    'agent.cpp', 'agent_receive.cpp', 'mad.cpp', 'manager.cpp', 'manager_addresses.cpp', 'manager_connections.cpp',
    'ports.cpp', 'qp_attributes.cpp',
    dependencies: [ipc_dep, boost, cm_headers], pic: false,
  ),
)
cm_control_sources = files('../control/cm_outbox.cpp', '../control/cm_service.cpp', '../control/device_tree.cpp')
