# The log, privileges and systemd.
service_sources = files('log.cpp', 'privileges.cpp', 'supervisor.cpp')
service_dependencies = [dependency('libsystemd')]
