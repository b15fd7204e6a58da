system_cm = dependency('librdmacm')
cm_headers = system_cm.partial_dependency(compile_args: true, includes: true)
cm_dep = declare_dependency(dependencies: cm_headers,
  link_with: static_library('cm',
    'agent.cpp', 'agent_receive.cpp', 'mad.cpp', 'manager.cpp', 'manager_addresses.cpp', 'manager_connections.cpp',
    'ports.cpp', 'qp_attributes.cpp',
    dependencies: [ipc_dep, boost, cm_headers], pic: false,
  ),
)
