#include "daemon/observe/tracing.h"

#include "daemon/keys/explain.h"
#include "daemon/observe/failure_text.h"

namespace roced::observe {
namespace {

using ipc::TraceKind;

// It has no state, so all workers share one.
class Tracer final : public worker::CaptureHook, public keys::EventObserver {
 public:
  explicit Tracer(const ipc::Trace& trace) : trace_(trace) {}

  void see(transport::Time /*now*/, uint32_t link, ipc::CaptureDirection direction,
           std::span<const uint8_t> frame) override {
    trace_.add(worker::FrameFacts(frame).event(
        direction == ipc::kCaptureIn ? TraceKind::kFrameIn : TraceKind::kFrameOut, link));
  }

  void see(const keys::Event& event) override {
    trace_.add({.kind = TraceKind::kKey,
                .code = event.refusal != keys::Refusal::kNone ? uint8_t{1} : uint8_t{0},
                .qpn = event.qpn,
                .number = event.key.value(),
                .bytes = static_cast<uint32_t>(std::min<uint64_t>(event.length, UINT32_MAX)),
                .value = event.address},
               keys::name(event.action));
  }

  void see_failure(const transport::QueuePair& qp) const {
    if (qp.failure.cause == transport::Failure::kModified) return;
    trace_.add({.kind = TraceKind::kQpState,
                .code = static_cast<uint8_t>(qp.state()),
                .qpn = value(qp.number),
                .value = IBV_QP_STATE},
               explain(qp.failure).reason);
  }

 private:
  const ipc::Trace& trace_;
};

}  // namespace

ipc::Done start_trace(const control::Daemon& daemon, const ipc::StartTrace& request, ipc::Fd file) {
  control::SharedState& shared = daemon.shared;
  shared.rules.start_trace(std::move(file), request.host);
  const ipc::Trace& trace = *shared.rules.trace();
  for (const net::Device& device : shared.devices.all())
    trace.add({.kind = TraceKind::kDevice, .device = static_cast<uint8_t>(device.number)}, device.name);
  const auto tracer = std::make_shared<Tracer>(trace);
  shared.workers.broadcast([tracer](control::WorkerState state) {
    state.rx_path.capture_hooks.push_back(tracer.get());
    state.tx_path.capture_hooks.push_back(tracer.get());
    state.runtime.key_events.observer = tracer;
    state.runtime.on_qp_failure = [tracer,
                                   log = std::move(state.runtime.on_qp_failure)](const transport::QueuePair& qp) {
      tracer->see_failure(qp);
      if (log) log(qp);
    };
  });
  shared.keys.events.observer = tracer;
  return {};
}

void trace_modified_qp(const control::Daemon& daemon, const control::Client& client, const ipc::ModifyQp& request) {
  const ipc::Trace* trace = daemon.shared.rules.trace();
  if (trace == nullptr || (request.mask & IBV_QP_STATE) == 0) return;
  const ibv_qp_attr& attributes = request.attributes;
  trace->add({.kind = TraceKind::kQpState,
              .code = static_cast<uint8_t>(attributes.qp_state),
              .device = static_cast<uint8_t>(client.context->device.number),
              .pid = static_cast<uint32_t>(client.peer.pid),
              .qpn = value(client.context->qps.qps().at(request.handle)->state->number),
              .other = attributes.dest_qp_num,
              .number = attributes.sq_psn,
              .bytes = (request.mask & IBV_QP_PATH_MTU) != 0 ? 128U << attributes.path_mtu : 0,
              .value = request.mask});
}

void trace_cm_event(const control::Daemon& daemon, const control::Client& client, const ipc::CmEvent& event) {
  const ipc::Trace* trace = daemon.shared.rules.trace();
  if (trace == nullptr || event.id == 0) return;
  trace->add({.kind = TraceKind::kCm,
              .code = static_cast<uint8_t>(event.type),
              .pid = static_cast<uint32_t>(client.peer.pid),
              .number = static_cast<uint32_t>(event.status),
              .value = event.id});
}

}  // namespace roced::observe
