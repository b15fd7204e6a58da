#include "daemon/server/requests.h"

#include <spdlog/spdlog.h>

#include "daemon/control/cm_service.h"
#include "daemon/control/faults.h"
#include "daemon/control/objects/imports.h"
#include "daemon/control/rules/rule_requests.h"
#include "daemon/observe/capture.h"
#include "daemon/observe/reports.h"
#include "daemon/observe/rule_reports.h"
#include "daemon/observe/tracing.h"

namespace roced::server {
namespace {

using control::DeviceContext;
using ipc::require;
using ipc::Type;

// One request on its way to a reply.
class Call {
 public:
  Call(const Daemon& daemon, Client& client, ipc::Message& request, ipc::Message& reply)
      : daemon_(daemon), client_(client), request_(request), reply_(reply) {}

  void dispatch() {
    const auto type = static_cast<Type>(request_.head);
    if (type == Type::kHello) return respond(greet());
    require(client_.lanes != 0, EPROTO, "the first request must be a greeting");
    if (request_.head >= ipc::kFirstCmType) {
      reply_ = daemon_.cm.answer({client_.socket.get(), client_.peer.uid, client_.is_privileged()}, request_);
      if (type == ipc::CmGetEvent::kType)
        observe::trace_cm_event(daemon_, client_, ipc::body_as<ipc::CmNextEvent>(reply_).event);
      return;
    }
    switch (type) {
      case Type::kQueryPort: return query_port(shared_.devices.at(read<ipc::QueryPort>().device));
      case Type::kOpen: return open(read<ipc::Open>());
      case Type::kClose: return close();
      case Type::kAllocPd: return respond(context().serve(read<ipc::AllocPd>()));
      case Type::kDeallocPd: return respond(context().serve(read<ipc::DeallocPd>()));
      case Type::kStartCopyEngine: return respond(context().copies.serve(read<ipc::StartCopyEngine>(), reply_.fds));
      case Type::kAddPiece: return respond(context().keys.serve(read<ipc::AddPiece>(), only_fd()));
      case Type::kRegister: return respond(context().keys.serve(read<ipc::Register>()));
      case Type::kReregister: return respond(context().keys.serve(read<ipc::Reregister>()));
      case Type::kAllocRegion: return respond(context().keys.serve(read<ipc::AllocRegion>()));
      case Type::kAllocNullRegion: return respond(context().keys.serve(read<ipc::AllocNullRegion>()));
      case Type::kAllocWindow: return respond(context().keys.serve(read<ipc::AllocWindow>()));
      case Type::kInvalidateKey: return respond(context().keys.serve(read<ipc::InvalidateKey>()));
      case Type::kFreeKey: return respond(context().keys.serve(read<ipc::FreeKey>()));
      case Type::kCreateChannel: return respond(context().cqs.serve(read<ipc::CreateChannel>(), reply_.fds));
      case Type::kDestroyChannel: return respond(context().cqs.serve(read<ipc::DestroyChannel>()));
      case Type::kCreateCq: return respond(context().cqs.serve(read<ipc::CreateCq>()));
      case Type::kResizeCq: return respond(context().cqs.serve(read<ipc::ResizeCq>()));
      case Type::kModerateCq: return respond(context().cqs.serve(read<ipc::ModerateCq>()));
      case Type::kDestroyCq: return respond(context().cqs.serve(read<ipc::DestroyCq>()));
      case Type::kCreateSrq: return respond(context().srqs.serve(read<ipc::CreateSrq>()));
      case Type::kModifySrq: return respond(context().srqs.serve(read<ipc::ModifySrq>()));
      case Type::kDestroySrq: return respond(context().srqs.serve(read<ipc::DestroySrq>()));
      case Type::kCreateAddress: return respond(context().addresses.serve(read<ipc::CreateAddress>()));
      case Type::kDestroyAddress: return respond(context().addresses.serve(read<ipc::DestroyAddress>()));
      case Type::kCreateQp: return respond(context().qps.serve(read<ipc::CreateQp>()));
      case Type::kModifyQp: return modify_qp(read<ipc::ModifyQp>());
      case Type::kQueryQp: return respond(context().qps.serve(read<ipc::QueryQp>()));
      case Type::kAttachGroup: return respond(context().qps.serve(read<ipc::AttachGroup>()));
      case Type::kDetachGroup: return respond(context().qps.serve(read<ipc::DetachGroup>()));
      case Type::kDestroyQp: return respond(context().qps.serve(read<ipc::DestroyQp>()));
      case Type::kOpenXrcDomain: return respond(context().xrc.serve(read<ipc::OpenXrcDomain>(), client_.peer.uid));
      case Type::kCloseXrcDomain: return respond(context().xrc.serve(read<ipc::CloseXrcDomain>()));
      case Type::kAddXrcSrq: return respond(context().xrc.serve(read<ipc::AddXrcSrq>()));
      case Type::kRemoveXrcSrq: return respond(context().xrc.serve(read<ipc::RemoveXrcSrq>()));
      case Type::kOpenXrcQp: return respond(context().xrc.serve(read<ipc::OpenXrcQp>()));
      case Type::kAllocDeviceMemory:
        return respond(context().device_memory.serve(read<ipc::AllocDeviceMemory>(), reply_.fds));
      case Type::kFreeDeviceMemory: return respond(context().device_memory.serve(read<ipc::FreeDeviceMemory>()));
      case Type::kImportContext:
        return respond(serve_import(daemon_.clients, client_, read<ipc::ImportContext>(), request_.fds));
      case Type::kImportPd: return respond(serve_import(daemon_.clients, context(), read<ipc::ImportPd>()));
      case Type::kImportRegion: return respond(serve_import(daemon_.clients, context(), read<ipc::ImportRegion>()));
      case Type::kImportDeviceMemory:
        return respond(serve_import(daemon_.clients, context(), read<ipc::ImportDeviceMemory>(), reply_.fds));
      case Type::kResolveMac:
        return respond(context().find_path(read<ipc::ResolveMac>().attributes).route.destination_mac);
      case Type::kSetFaults: return respond(inject(daemon_, privileged<ipc::SetFaults>("inject faults")));
      case Type::kSetLink: return respond(inject(daemon_, privileged<ipc::SetLink>("inject faults")));
      case Type::kFailQp: return respond(inject(daemon_, privileged<ipc::FailQp>("inject faults")));
      case Type::kWatchRules: return respond(watch_rules(daemon_, client_, reply_.fds));
      case Type::kAskRules: return respond(ask_rules(daemon_, client_, read<ipc::AskRules>()));
      case Type::kAddRule: return respond(add_rule(daemon_, privileged<ipc::AddRule>("inject faults").rule));
      case Type::kRemoveRules: return respond(remove_rules(daemon_, privileged<ipc::RemoveRules>("inject faults").id));
      case Type::kReleaseHolds:
        return respond(ipc::Handle{shared_.rules.holds.release(privileged<ipc::ReleaseHolds>("inject faults").id)});
      case Type::kListRules:
        return privileged<ipc::ListRules>("see the faults"), respond(observe::report_rules(daemon_));
      case Type::kCountCalls:
        return respond(observe::report_calls(daemon_, privileged<ipc::CountCalls>("see the faults")));
      case Type::kStartTrace: return start_trace(privileged<ipc::StartTrace>("trace"));
      case Type::kStatus: return respond(observe::report_status(daemon_));
      case Type::kStats: return respond(observe::report_stats(daemon_));
      case Type::kListKeys: return report<ipc::ListKeys>();
      case Type::kExplainKey: return report<ipc::ExplainKey>();
      case Type::kListClients: return report<ipc::ListClients>();
      case Type::kListQps: return report<ipc::ListQps>();
      case Type::kListCqs: return report<ipc::ListCqs>();
      case Type::kListCmIds: return report<ipc::ListCmIds>();
      case Type::kSampleQps: return report<ipc::SampleQps>();
      case Type::kStartCapture: return start_capture(privileged<ipc::StartCapture>("capture frames"));
      case Type::kStopCapture: return stop_capture();
      default: throw ipc::Error(EOPNOTSUPP, "the daemon does not know this request");
    }
  }

 private:
  template <class Request>
  Request read() const {
    return ipc::body_as<Request>(request_);
  }

  int only_fd() const {
    require(!request_.fds.empty(), EMFILE, "a descriptor did not reach the daemon");
    return request_.fds.front().get();
  }

  template <class Request>
  Request privileged(const char* to_do) const {
    if (!client_.is_privileged())
      throw ipc::Error(EPERM, std::string("only root and the daemon's own user may ") + to_do);
    return read<Request>();
  }

  template <class Reply>
  void respond(const Reply& reply) {
    reply_.body = ipc::body_of(reply);
  }
  void respond(std::string text) { reply_.body = std::move(text); }

  template <class Request>
  void report() {
    respond(observe::report({daemon_, client_}, read<Request>()));
  }

  DeviceContext& context() const {
    require(client_.context != nullptr, EPROTO, "no device is open on this connection");
    return *client_.context;
  }

  ipc::Welcome greet() {
    if (const uint32_t version = read<ipc::Hello>().version; version != ipc::kProtocolVersion) {
      throw ipc::Error(EPROTONOSUPPORT,
                       fmt::format("the daemon speaks protocol version {} and this program version {}. Restart the "
                                   "daemon from the same build as the libraries and `roce`.",
                                   ipc::kProtocolVersion, version));
    }
    ipc::Welcome welcome{};
    welcome.quotas = shared_.protection.quotas;
    welcome.limits = shared_.protection.limits;
    welcome.instance = shared_.instance;
    welcome.workers = client_.lanes = shared_.workers.size();
    for (const net::Device& device : shared_.network.devices()) {
      ipc::DeviceInfo& info = welcome.devices.at(welcome.device_count++);
      device.name.copy(info.name.data(), info.name.size() - 1);
      info.guid = device.guid;
    }
    return welcome;
  }

  void query_port(const net::Device& device) {
    ipc::PortInfo port{device.mtu, shared_.devices.is_up(device) ? 1U : 0U, device.ifindex, {}, {}, device.mbps};
    device.netdev.copy(port.netdev.data(), port.netdev.size() - 1);
    std::ranges::transform(device.gids, port.gids.begin(), &wire::Gid::bytes);
    respond(port);
  }

  void open(const ipc::Open& request) {
    require(client_.context == nullptr, EPROTO, "a device is already open on this connection");
    const net::Device& opened = shared_.devices.at(request.device);
    client_.context = std::make_unique<DeviceContext>(shared_, opened, client_, reply_.fds);
    respond(ipc::Opened{client_.context->doorbells.place(), client_.context->rings.freed_ranges()});
  }

  void modify_qp(const ipc::ModifyQp& request) {
    respond(context().qps.serve(request));
    follow_modified_qp(daemon_, client_, request.handle);
    observe::trace_modified_qp(daemon_, client_, request);
  }

  void start_trace(const ipc::StartTrace& request) {
    only_fd();
    respond(observe::start_trace(daemon_, request, std::move(request_.fds.front())));
  }

  void close() {
    observe::note_left_behind(daemon_, client_, false);
    client_.context.reset();
    respond(ipc::Done{});
  }

  void start_capture(const ipc::StartCapture& request) {
    require(client_.capture == nullptr, EPROTO, "this connection is already capturing");
    client_.capture = std::make_shared<observe::Capture>(daemon_, request, reply_.fds);
    respond(client_.capture->shape());
  }

  void stop_capture() {
    client_.capture.reset();
    respond(ipc::Done{});
  }

  const Daemon& daemon_;
  control::SharedState& shared_ = daemon_.shared;
  Client& client_;
  ipc::Message &request_, &reply_;
};

}  // namespace

ipc::Message answer(const Daemon& daemon, Client& client, ipc::Message request) {
  try {
    ipc::Message reply;
    Call(daemon, client, request, reply).dispatch();
    return reply;
  } catch (const ipc::Error& error) {
    spdlog::debug("refused request {} of process {}: {}", request.head, client.peer.pid, error.what());
    return {static_cast<uint32_t>(error.code()), error.what(), {}};
  } catch (const std::bad_alloc&) {
    return {ENOMEM, "the daemon is out of memory", {}};
  }
}

}  // namespace roced::server
