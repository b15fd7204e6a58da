// Control messages of the connection manager. Ids and channels belong to the connection that made them.
//
// Events wait in the daemon until they are asked for, so a slow client loses none. A channel's descriptor holds one
// byte while there is something to ask for, and has an edge for each event. Only the client reads that byte: a reply
// with `emptied` set tells it to.
#pragma once

#include <rdma/rdma_cma.h>

#include "ipc/messages.h"

namespace roced::ipc {

constexpr Type cm_type(uint32_t number) { return Type{kFirstCmType + number}; }

using CmIp = std::array<uint8_t, 16>;  // IPv6, or IPv4 as ::ffff:a.b.c.d

struct CmAddress {
  CmIp ip;
  uint16_t port, unused;
  uint32_t scope;  // the interface of a link-local address
};

constexpr uint32_t kNoDevice = ~0U;
constexpr size_t kMaxPrivateData = 224;

// What a program says when it connects, accepts or rejects, and what its peer then hears.
struct CmParameters {
  uint32_t qpn;
  uint8_t responder_resources, initiator_depth, flow_control, retry_count, rnr_retry_count, srq;
  uint16_t private_bytes;
  std::array<uint8_t, kMaxPrivateData> private_data;
};

// As much as is known of where an id is and where it leads.
struct CmRoute {
  uint32_t device;
  CmAddress local, remote;
  CmIp local_gid, remote_gid;
  uint32_t flow_label;
  uint8_t gid_index, traffic_class, hop_limit, ack_timeout;
  uint32_t mtu;  // ibv_mtu, or 0 until the route is resolved
};

// Events that came after rdma-core 44, whose headers we may be built with. A client raises them itself.
constexpr uint32_t kAddressInfoResolved = 16, kUserEvent = 18;
using CmArgument = std::array<uint8_t, 8>;

constexpr bool is_raised_by_client(uint32_t type) { return type == kAddressInfoResolved || type == kUserEvent; }

struct CmEvent {
  uint32_t id;        // 0 if there was no event
  uint32_t listener;  // of a connection request, whose id is new
  uint32_t type;      // rdma_cm_event_type
  int32_t status;
  uint32_t qkey;
  uint32_t most_reads;  // of a connection request: how many outstanding READs its peer is known to take
  CmIp group;           // that was joined
  CmArgument argument;  // of an event that the client raised
  CmParameters parameters;
};

struct CmEmptied {
  uint32_t emptied;
};

struct CmNextEvent : CmEmptied {
  CmEvent event;
  CmRoute route;
};
static_assert(std::has_unique_object_representations_v<CmNextEvent>, "padding would leak the daemon's memory");

struct CmQpAttributes {
  ibv_qp_attr attributes;
  uint32_t mask;
};

struct CmCreateChannel : Request<cm_type(0), Handle> {};  // receives the descriptor

// Also destroys the ids that are still on it.
using CmDestroyChannel = Destroy<cm_type(1)>;

struct CmGetEvent : Request<cm_type(2), CmNextEvent> {
  uint32_t channel;
};

struct CmCreateId : Request<cm_type(3), Handle> {
  uint32_t channel, port_space, qp_type;
};

// Its unread events go too, and so do the requests that a listener has not been told of. The reply has the first
// of its own.
struct CmDestroyId : Request<cm_type(4), CmNextEvent> {
  uint32_t id;
};

// Its unread events move with it. The reply speaks of the channel that it left.
struct CmMigrate : Request<cm_type(5), CmEmptied> {
  uint32_t id, channel;
};

struct CmSetOption : Request<cm_type(6), Done> {
  uint32_t id, name, value;  // a RDMA_OPTION_ID_*
};

// The error for an address that no device has. It differs from those for a port, since a real device may have it.
constexpr int kForeignAddress = ENODEV;

struct CmBind : Request<cm_type(7), CmRoute> {
  uint32_t id;
  CmAddress address;
};

struct CmListen : Request<cm_type(8), CmRoute> {
  uint32_t id;
  int32_t backlog;
};

struct CmResolveAddress : Request<cm_type(9), CmRoute> {
  uint32_t id, timeout_ms;
  uint32_t probe;  // if no device leads there, answer ENETUNREACH instead of raising an event
  CmAddress destination;
};

struct CmResolveRoute : Request<cm_type(10), Done> {
  uint32_t id;
};

struct CmQueryQp : Request<cm_type(11), CmQpAttributes> {
  uint32_t id, state;
};

struct CmConnect : Request<cm_type(12), Done> {
  uint32_t id;
  CmParameters parameters;
};

struct CmAccept : Request<cm_type(13), Done> {
  uint32_t id;
  CmParameters parameters;
};

struct CmReject : Request<cm_type(14), Done> {
  uint32_t id, vendor_option;  // that is, for the sake of an ECE option
  CmParameters parameters;
};

// The active side's QP is ready.
struct CmEstablish : Request<cm_type(15), Done> {
  uint32_t id;
};

// The passive side's QP has received data, or a QP has changed its path.
struct CmNotify : Request<cm_type(16), Done> {
  uint32_t id, event = IBV_EVENT_COMM_EST;
};

struct CmDisconnecting {
  uint32_t event_follows;
};

struct CmDisconnect : Request<cm_type(17), CmDisconnecting> {
  uint32_t id;
};

// Only checks the group and raises the event. It is attaching a QP that brings a group's traffic.
struct CmJoin : Request<cm_type(18), Done> {
  uint32_t id;
  CmIp group;
};

// Membership is the QP's. This only withdraws the event of the group's latest join, if that is unread.
struct CmLeave : Request<cm_type(19), CmEmptied> {
  uint32_t id;
  CmIp group;
};

struct CmRaise : Request<cm_type(20), Done> {
  uint32_t id, type;
  int32_t status;
  CmArgument argument;
};

}  // namespace roced::ipc
