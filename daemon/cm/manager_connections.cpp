#include "daemon/cm/addresses.h"
#include "daemon/cm/manager.h"
#include "daemon/cm/qp_attributes.h"
#include "daemon/cm/transports.h"
#include "ipc/support/error.h"

namespace roced::cm {
namespace {

size_t header_bytes(Kind kind) { return kind == Kind::kReq || kind == Kind::kSidrReq ? IpHeader::kBytes : 0; }

Message message_from(Kind kind, const ipc::CmParameters& parameters) {
  const size_t room = private_bytes(kind) - header_bytes(kind);
  if (parameters.private_bytes > room) {
    throw ipc::Error(EINVAL, "this call takes at most " + std::to_string(room) + " bytes of private data");
  }
  ipc::require(parameters.qpn <= wire::kMask24, EINVAL, "the QP number has more than 24 bits");
  Message message{.kind = kind, .qpn = parameters.qpn};
  std::copy_n(parameters.private_data.begin(), parameters.private_bytes,
              message.private_data.begin() + header_bytes(kind));
  if (kind == Kind::kSidrRep) message.qkey = RDMA_UDP_QKEY;
  if (kind != Kind::kReq && kind != Kind::kRep) return message;
  ipc::require(std::max(parameters.responder_resources, parameters.initiator_depth) <= ipc::kMaxReadsAndAtomics, EINVAL,
               "more outstanding READs were asked for than the device offers");
  message.responder_resources = parameters.responder_resources;
  message.initiator_depth = parameters.initiator_depth;
  message.flow_control = parameters.flow_control != 0 ? 1 : 0;
  message.retry_count = std::min<uint8_t>(parameters.retry_count, 7);
  message.rnr_retry_count = std::min<uint8_t>(parameters.rnr_retry_count, 7);
  message.srq = parameters.srq != 0 ? 1 : 0;
  return message;
}

// The two depths change places, so that they are what the reader should answer with. Nothing on the wire says how
// much private data was meant, so the reader gets the whole field.
ipc::CmEvent event_from(rdma_cm_event_type type, const Message& message) {
  const size_t skipped = header_bytes(message.kind);
  ipc::CmEvent event{};
  event.type = type;
  event.qkey = message.qkey;
  event.parameters = {message.qpn,
                      message.initiator_depth,
                      message.responder_resources,
                      message.flow_control,
                      message.retry_count,
                      message.rnr_retry_count,
                      message.srq,
                      static_cast<uint16_t>(private_bytes(message.kind) - skipped),
                      {}};
  std::copy_n(message.private_data.begin() + skipped, event.parameters.private_bytes,
              event.parameters.private_data.begin());
  return event;
}

}  // namespace

ipc::CmQpAttributes Manager::serve(const Caller& caller, const ipc::CmQueryQp& request) {
  const Id& id = id_of(caller, request.id);
  ipc::require(id.peer_path.has_value(), EINVAL, "the id has no device yet");
  ipc::require(id.stage != Stage::kListening || id.type == IBV_QPT_UD, EINVAL, "only a UD listener can have a QP");
  ipc::CmQpAttributes result = qp_attributes(request.state, id.type, id.connection != 0 ? &connection_of(id) : nullptr,
                                             host_.devices()[id.peer_path->device]);
  if ((result.mask & IBV_QP_TIMEOUT) != 0)
    result.attributes.timeout = id.ack_timeout.value_or(result.attributes.timeout);
  return result;
}

ipc::Done Manager::serve(const Caller& caller, const ipc::CmConnect& request) {
  Id& id = id_of(caller, request.id);
  ipc::require(id.stage == Stage::kRouteResolved, EINVAL, "resolve the route first, and connect only once");
  ipc::require(!id.peer_path->remote.is_multicast(), EINVAL, "a multicast group is joined, not connected to");
  ipc::require(id.type != IBV_QPT_XRC_RECV, EINVAL, "an XRC connection is made from the side that sends");
  Message message = message_from(id.type == IBV_QPT_UD ? Kind::kSidrReq : Kind::kReq, request.parameters);
  require_unclaimed_qp(id, message.qpn);
  write_ip_header(message, {id.local.ip, id.remote.ip, id.local.port});
  message.service = service_id(id.port_space, id.remote.port);
  set_transport(message, id.type);
  message.mtu = id.mtu;
  message.ack_timeout = id.ack_timeout.value_or(kAckTimeout);
  id.peer_path->traffic_class = id.traffic_class;
  id.connection = agent_.connect(id.handle, *id.peer_path, message).local_id;
  id.stage = Stage::kConnecting;
  return {};
}

ipc::Done Manager::serve(const Caller& caller, const ipc::CmAccept& request) {
  const Id& id = id_of(caller, request.id);
  Connection& connection = connection_of(id);
  require_unclaimed_qp(id, request.parameters.qpn);
  agent_.accept(connection, message_from(id.type == IBV_QPT_UD ? Kind::kSidrRep : Kind::kRep, request.parameters));
  return {};
}

ipc::Done Manager::serve(const Caller& caller, const ipc::CmReject& request) {
  const Id& id = id_of(caller, request.id);
  agent_.reject(connection_of(id), request.vendor_option != 0 ? kVendorOption : kConsumer,
                message_from(id.type == IBV_QPT_UD ? Kind::kSidrRep : Kind::kRej, request.parameters));
  return {};
}

ipc::Done Manager::serve(const Caller& caller, const ipc::CmEstablish& request) {
  agent_.establish(connection_of(id_of(caller, request.id)));
  return {};
}

ipc::Done Manager::serve(const Caller& caller, const ipc::CmNotify& request) {
  Connection& connection = connection_of(id_of(caller, request.id));
  if (request.event == IBV_EVENT_COMM_EST) {
    agent_.notify(connection);
  } else {
    // There is only one path, so nothing changes.
    ipc::require(request.event == IBV_EVENT_PATH_MIG && connection.state == State::kEstablished, EINVAL,
                 "only IBV_EVENT_COMM_EST, or IBV_EVENT_PATH_MIG once connected, can be passed on");
  }
  return {};
}

ipc::CmDisconnecting Manager::serve(const Caller& caller, const ipc::CmDisconnect& request) {
  const Id& id = id_of(caller, request.id);
  // As on Linux, these have nothing to end and yet succeed. A program's clean-up may reach them.
  if (id.stage == Stage::kListening && id.peer_path) return {};
  Connection& connection = connection_of(id);
  if (id.type == IBV_QPT_UD) return {};
  agent_.disconnect(connection);
  return {id.unread != 0 || connection.state == State::kDreqSent || connection.state == State::kRepSent ? 1U : 0U};
}

Connection& Manager::connection_of(const Id& id) {
  ipc::require(id.connection != 0, EINVAL, "the id has no connection");
  return agent_.at(id.connection);
}

// A peer that hears of one QP twice ends the older connection, so naming another user's QP would be a way to end it.
void Manager::require_unclaimed_qp(const Id& id, uint32_t qpn) const {
  if (id.type == IBV_QPT_UD) return;
  for (const Connection* other : agent_.users_of(id.peer_path->device, qpn)) {
    ipc::require(other->owner == 0 || clients_.at(ids_.at(other->owner).client).user == clients_.at(id.client).user,
                 EPERM, "another user's connection has that QP number");
  }
}

void Manager::receive(const PeerPath& back, const Mad& mad) {
  const std::optional<Message> message = decode(mad);
  if (!message || !is_early(*message) || !early_requests_.hold(back, mad, message->service, now_))
    agent_.receive(back, mad);
}

bool Manager::is_early(const Message& request) const {
  if (request.kind != Kind::kReq && request.kind != Kind::kSidrReq) return false;
  const std::optional<IpHeader> header = read_ip_header(request);
  return header && !ports_.listener(request.service, header->destination) &&
         (ports_.is_bound(request.service, header->destination) ||
          early_requests_.has_just_closed(request.service & 0xFFFF, now_));
}

Owners::Admission Manager::admit(const Connection& connection, const Message& request) {
  const PeerPath& peer_path = connection.peer_path;
  const std::optional<IpHeader> header = read_ip_header(request);
  if (!header) return {.refusal = kInvalidService};
  // The header must not claim an address that the request did not come to, nor come from outside to a loopback one.
  const bool from_self = peer_path.local == peer_path.remote && is_loopback(header->destination);
  if (!from_self && !host_.devices()[peer_path.device].index_of(header->destination))
    return {.refusal = kInvalidService};
  const std::optional<uint32_t> handle = ports_.listener(request.service, header->destination);
  if (!handle) return {.refusal = kInvalidService};
  Id& listener = ids_.at(*handle);
  if (is_link_local(listener.bound) && listener.peer_path->device != peer_path.device)
    return {.refusal = kInvalidService};
  if (listener.type != connection.type) return {.refusal = kConsumer};
  if (listener.unclaimed.size() >= listener.backlog) return {};
  if (!no_room_for(clients_.at(listener.client), ids_resource()).empty()) return {.refusal = kNoResources};

  Id& id = add_id(listener.client, listener.channel, listener.port_space, listener.type);
  id.stage = Stage::kConnecting;
  id.local = {header->destination, listener.local.port};
  id.remote = {header->source, header->source_port};
  id.peer_path = peer_path;
  id.traffic_class = peer_path.traffic_class;
  id.mtu = connection.type == IBV_QPT_UD ? host_.devices()[peer_path.device].mtu : connection.mtu;
  id.connection = connection.local_id;
  id.listener = listener.handle;
  listener.unclaimed.insert(id.handle);
  ipc::CmEvent event = event_from(RDMA_CM_EVENT_CONNECT_REQUEST, request);
  event.listener = listener.handle;
  event.most_reads = connection.most_reads;
  raise(id, event);
  return {.owner = id.handle};
}

void Manager::report(const Connection& connection, rdma_cm_event_type type, int status, const Message* cause) {
  if (cause == nullptr) return raise(ids_.at(connection.owner), type, status);
  ipc::CmEvent event = event_from(type, *cause);
  event.status = status;
  raise(ids_.at(connection.owner), event);
}

}  // namespace roced::cm
