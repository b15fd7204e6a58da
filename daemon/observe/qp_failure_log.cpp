#include "daemon/observe/qp_failure_log.h"

#include <spdlog/spdlog.h>

#include "daemon/observe/failure_text.h"
#include "daemon/observe/view.h"
#include "daemon/wire/gid_text.h"
#include "ipc/log_marks.h"

namespace roced::observe {
namespace {

constexpr const char* kSeeKeyRefusal = "The line about the refused key says why";

std::string advice_on_silence(const QpFailureLog::Record& record) {
  const ibv_qp_attr& attributes = record.attributes;
  return fmt::format("{}; this QP has timeout {} and retry_cnt {}",
                     record.heard_from_peer
                         ? "It had answered before, so check whether its QP, its process or the link has gone"
                         : "It never answered, so check that its QP is in RTR, with this QP's number, GID and PSN",
                     attributes.timeout, attributes.retry_cnt);
}

std::string advice_on_status(const QpFailureLog::Record& record) {
  switch (record.failure.detail) {
    case IBV_WC_RETRY_EXC_ERR: return advice_on_silence(record);
    case IBV_WC_RNR_RETRY_EXC_ERR:
      return fmt::format("Post receives earlier, or raise rnr_retry from {} to 7, which waits for ever",
                         record.attributes.rnr_retry);
    case IBV_WC_LOC_LEN_ERR: return "Check the lengths of its SGEs; a UD message must fit the MTU";
    case IBV_WC_LOC_QP_OP_ERR: return "Check its opcode, flags and number of SGEs against the QP's type and capacities";
    case IBV_WC_LOC_PROT_ERR:
    case IBV_WC_LOC_ACCESS_ERR:
    case IBV_WC_MW_BIND_ERR: return kSeeKeyRefusal;
    case IBV_WC_BAD_RESP_ERR: return "Check that both QPs have the same path_mtu";
    default: return "The peer's QP has failed too, and its log has the cause";
  }
}

std::string advice_on_refusal(transport::Fault fault) {
  using transport::Fault;
  switch (fault) {
    case Fault::kInvalidRequest: return "Check this QP's qp_access_flags, and that both QPs have the same path_mtu";
    case Fault::kMalformedAccess:
      return "Align atomics to 8 bytes, and keep the peer's max_rd_atomic within this QP's max_dest_rd_atomic";
    case Fault::kBadXrcSrq: return "Check that the peer names an SRQ of this QP's XRC domain";
    case Fault::kReceiveTooSmall: return "Post larger receives";
    case Fault::kAccess:
    case Fault::kAccessWithImmediate:
      return kSeeKeyRefusal + std::string("; if there is none, check this QP's qp_access_flags");
    case Fault::kBadReceiveBuffer:
    case Fault::kBadInvalidate: break;
  }
  return kSeeKeyRefusal;
}

std::string advice_on(const QpFailureLog::Record& record) {
  using transport::Failure;
  switch (record.failure.cause) {
    case Failure::kRequestRefused: return advice_on_refusal(static_cast<transport::Fault>(record.failure.detail));
    case Failure::kCqOverflow: return "Poll the CQ more often, or make it as large as all the queues that feed it";
    case Failure::kInjected: return "Take it through RESET to use it again";
    default: return advice_on_status(record);
  }
}

std::string describe_qp_and_peer(const QpFailureLog::Record& record) {
  std::string text = fmt::format("{} QP {:#x}", name(record.service), value(record.number));
  const ibv_ah_attr& address = record.attributes.ah_attr;
  if (record.service == wire::Service::kUd || address.is_global == 0) return text;
  return text + fmt::format(", to QP {:#x} at {}", record.attributes.dest_qp_num,
                            to_text(std::bit_cast<wire::Gid>(address.grh.dgid)));
}

}  // namespace

QpFailureLog::QpFailureLog(const control::Daemon& daemon) : clients_(daemon.clients) {
  inbox_->by_worker = decltype(Inbox::by_worker)(daemon.shared.workers.size());
  daemon.shared.workers.on_each([&](control::WorkerState state) {
    state.runtime.on_qp_failure = [inbox = inbox_, worker = state.runtime.worker](const transport::QueuePair& qp) {
      if (qp.failure.cause == transport::Failure::kModified) return;
      inbox->counts.add(transport::device_of(qp.link), qp.failure);
      const bool heard = qp.counters.received.frames != 0;
      if (inbox->by_worker[worker].push(
              {qp.actor.qp, qp.handle, qp.number, qp.service, qp.failure, qp.all_attributes(), heard})) {
        eventfd_write(inbox->ready.get(), 1);
      } else {
        inbox->left_out++;
      }
    };
  });
}

QpFailureLog::~QpFailureLog() {
  write_pending();
  if (const uint64_t left_out = inbox_->left_out) spdlog::warn("{} more QP failures were not logged", left_out);
}

void QpFailureLog::write_pending() {
  eventfd_t ignored = 0;
  eventfd_read(fd(), &ignored);
  for (auto& queue : inbox_->by_worker) {
    queue.consume_all([&](const Record& record) {
      if (record.failure.time() - second_began_ >= std::chrono::seconds(1)) {
        second_began_ = record.failure.time();
        lines_this_second_ = 0;
      }
      if (lines_this_second_++ >= kLinesPerSecond) {
        inbox_->left_out++;
        return;
      }
      const FailureText text = explain(record.failure);
      const uint64_t left_out = inbox_->left_out.exchange(0);
      spdlog::warn("{}{}, {}: {} ({}). {}.{}", ipc::kQpFailedMark, describe_owner(record), describe_qp_and_peer(record),
                   text.sentence, text.reason, advice_on(record),
                   left_out == 0 ? "" : fmt::format(" ({} earlier failures were not logged)", left_out));
    });
  }
}

std::string QpFailureLog::describe_owner(const Record& record) const {
  for (const auto& [socket, client] : clients_) {
    if (!client.context) continue;
    const auto& qps = client.context->qps.qps().all();
    const auto found = qps.find(record.handle);
    if (found == qps.end() || !found->second->state || found->second->state->actor.qp != record.id) continue;
    const std::string name = process_name(client);
    return fmt::format("process {}{} on {}", client.peer.pid, name.empty() ? "" : " (" + name + ")",
                       client.context->device.name);
  }
  return record.service == wire::Service::kXrc ? "an XRC domain" : "a process that has since destroyed it";
}

}  // namespace roced::observe
