# Reports, capture and metrics.
observe_sources = files(
  'capture.cpp', 'failure_text.cpp', 'key_reports.cpp', 'metrics.cpp', 'object_reports.cpp',
  'qp_failure_log.cpp', 'rule_reports.cpp', 'status_report.cpp', 'totals.cpp', 'tracing.cpp', 'view.cpp',
)
