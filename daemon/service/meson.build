# The log, privileges, limits and systemd.
service_sources = files('log.cpp', 'privileges.cpp', 'surroundings.cpp', 'systemd_notifier.cpp')
