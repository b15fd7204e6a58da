# The log, privileges and systemd.
service_sources = files('log.cpp', 'privileges.cpp', 'systemd_notifier.cpp')
service_dependencies = [dependency('libsystemd')]
