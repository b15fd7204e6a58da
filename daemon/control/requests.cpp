#include "daemon/control/requests.h"

#include <spdlog/spdlog.h>

#include "daemon/control/reports.h"

namespace roced::control {
namespace {

using ipc::require;
using ipc::Type;

// One request on its way to a reply.
class Call {
 public:
  Call(Nic& nic, const Clients& clients, Client& client, ipc::Message& request, ipc::Message& reply)
      : nic_(nic), clients_(clients), client_(client), request_(request), reply_(reply) {}

  void dispatch() {
    const auto type = static_cast<Type>(request_.head);
    if (type == Type::kHello) return respond(greet());
    require(client_.greeted, EPROTO, "the first request must be a greeting");
    switch (type) {
      case Type::kOpen: return open(read<ipc::Open>());
      case Type::kClose: return close();
      case Type::kAllocPd: return alloc_pd();
      case Type::kDeallocPd: return dealloc_pd(read<ipc::DeallocPd>());
      case Type::kRegister: return respond(context().keys.serve(read<ipc::Register>()));
      case Type::kReregister: return respond(context().keys.serve(read<ipc::Reregister>()));
      case Type::kAllocRegion: return respond(context().keys.serve(read<ipc::AllocRegion>()));
      case Type::kAllocWindow: return respond(context().keys.serve(read<ipc::AllocWindow>()));
      case Type::kInvalidateKey: return respond(context().keys.serve(read<ipc::InvalidateKey>()));
      case Type::kFreeKey: return respond(context().keys.serve(read<ipc::FreeKey>()));
      case Type::kCreateChannel: return respond(context().queues.serve(read<ipc::CreateChannel>(), reply_.fds));
      case Type::kDestroyChannel: return respond(context().queues.serve(read<ipc::DestroyChannel>()));
      case Type::kCreateCq: return respond(context().queues.serve(read<ipc::CreateCq>(), reply_.fds));
      case Type::kDestroyCq: return respond(context().queues.serve(read<ipc::DestroyCq>()));
      case Type::kCreateQp: return respond(context().queues.serve(read<ipc::CreateQp>(), reply_.fds));
      case Type::kModifyQp: return respond(context().queues.serve(read<ipc::ModifyQp>()));
      case Type::kQueryQp: return respond(context().queues.serve(read<ipc::QueryQp>()));
      case Type::kDestroyQp: return respond(context().queues.serve(read<ipc::DestroyQp>()));
      case Type::kStatus: return respond_text(report_status(nic_, clients_));
      case Type::kListKeys: return respond_text(report_keys(nic_, clients_, privileged<ipc::ListKeys>().first_index));
      case Type::kExplainKey:
        return respond_text(report_key(nic_, clients_, keys::Key(privileged<ipc::ExplainKey>().key)));
      default: throw ipc::Error(EOPNOTSUPP, "the daemon does not know this request");
    }
  }

 private:
  template <class Request>
  Request read() const {
    Request request;
    require(request_.body.size() == sizeof request, EPROTO, "the request has the wrong size");
    std::memcpy(&request, request_.body.data(), sizeof request);
    return request;
  }

  // A key is a secret that opens a client's memory.
  template <class Request>
  Request privileged() const {
    require(client_.peer.uid == 0 || client_.peer.uid == geteuid(), EPERM,
            "only root and the daemon's own user may look at keys");
    return read<Request>();
  }

  template <class Reply>
  void respond(const Reply& reply) {
    reply_.body = ipc::bytes_of(reply);
  }
  void respond_text(std::string text) { reply_.body = std::move(text); }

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
    client_.greeted = true;
    ipc::Welcome welcome{};
    welcome.workers = nic_.workers.size();
    for (const net::Device& device : nic_.network.devices()) {
      ipc::DeviceInfo& info = welcome.devices.at(welcome.device_count++);
      device.name.copy(info.name.data(), info.name.size() - 1);
      info.guid = device.guid;
      info.gid = device.address.bytes;
      info.mtu = device.mtu;
    }
    return welcome;
  }

  void open(const ipc::Open& request) {
    require(client_.context == nullptr, EPROTO, "a device is already open on this connection");
    require(request.device < nic_.network.devices().size(), ENODEV, "there is no such device");
    size_t taken = 0;
    const auto take_fd = [&](uint32_t sent) {
      require(sent == 0 || taken < request_.fds.size(), EMFILE, "a descriptor did not reach the daemon");
      return sent != 0 ? std::move(request_.fds[taken++]) : ipc::Fd();
    };
    ipc::Fd memory = take_fd(request.has_memory);
    ipc::Fd arena = take_fd(request.has_arena);
    client_.context = std::make_unique<DeviceContext>(nic_, nic_.network.devices()[request.device], std::move(memory),
                                                      std::move(arena), reply_.fds);
    respond(ipc::Done{});
  }

  void close() {
    client_.context.reset();
    respond(ipc::Done{});
  }

  void alloc_pd() {
    const uint32_t handle = context().pds.reserve();
    context().pds.put(handle, std::make_shared<Pd>(Pd{keys::PdId{nic_.new_id()}, handle, context().pd_count.take()}));
    respond(ipc::Handle{handle});
  }

  void dealloc_pd(const ipc::DeallocPd& request) {
    context().pds.remove(request.handle);
    respond(ipc::Done{});
  }

  Nic& nic_;
  const Clients& clients_;
  Client& client_;
  ipc::Message &request_, &reply_;
};

}  // namespace

ipc::Message answer(Nic& nic, const Clients& clients, Client& client, ipc::Message request) {
  try {
    ipc::Message reply;
    Call(nic, clients, client, request, reply).dispatch();
    return reply;
  } catch (const ipc::Error& error) {
    spdlog::debug("refused request {} of process {}: {}", request.head, client.peer.pid, error.what());
    return {static_cast<uint32_t>(error.code()), error.what(), {}};
  } catch (const std::bad_alloc&) {
    return {ENOMEM, "the daemon is out of memory", {}};
  }
}

}  // namespace roced::control
