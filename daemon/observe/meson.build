# Reports, capture and metrics.
observe_sources = files(
  'capture.cpp', 'failure_text.cpp', 'key_reports.cpp', 'metrics.cpp', 'metrics_server.cpp', 'object_reports.cpp',
  'status_report.cpp', 'totals.cpp', 'view.cpp',
)
observe_dependencies = [dependency('libmicrohttpd')]
