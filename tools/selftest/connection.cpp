#include "tools/selftest/connection.h"

#include <poll.h>
#include <rdma/rdma_verbs.h>

#include <cstring>

#include "ipc/support/error.h"

namespace roced::selftest {

Channel::Channel() : channel_(rdma_create_event_channel(), rdma_destroy_event_channel) {
  ipc::require(channel_ != nullptr, ENODEV, "there is no RDMA device; start this with `roce run --`");
}

rdma_cm_id* Channel::make_id() const {
  rdma_cm_id* id = nullptr;
  if (rdma_create_id(channel_.get(), &id, nullptr, RDMA_PS_TCP) != 0) ipc::throw_errno("rdma_create_id");
  return id;
}

Event Channel::next(std::chrono::milliseconds timeout) const {
  pollfd watch{channel_->fd, POLLIN, 0};
  ipc::require(poll(&watch, 1, static_cast<int>(timeout.count())) == 1, ETIMEDOUT, "the peer does not answer");
  rdma_cm_event* raw = nullptr;
  if (rdma_get_cm_event(channel_.get(), &raw) != 0) ipc::throw_errno("rdma_get_cm_event");
  const auto* data = static_cast<const uint8_t*>(raw->param.conn.private_data);
  Event event{raw->event, raw->id, {data, data + (data != nullptr ? raw->param.conn.private_data_len : 0)}};
  rdma_ack_cm_event(raw);
  return event;
}

Greeting Greeting::in(const Event& event) {
  Greeting greeting{};
  if (event.private_data.size() >= sizeof greeting) std::memcpy(&greeting, event.private_data.data(), sizeof greeting);
  ipc::require(greeting.magic == kMagic, EPROTO, "the peer is not roce-selftest; choose another --port");
  return greeting;
}

Connection::Connection(rdma_cm_id* id) : id_(id, rdma_destroy_id) {
  ibv_qp_init_attr shape{};
  shape.cap = {kDepth, 1, 1, 1, 0};
  shape.qp_type = IBV_QPT_RC;
  if (rdma_create_qp(id, nullptr, &shape) != 0) ipc::throw_errno("rdma_create_qp");
  region_.reset(ibv_reg_mr(id->pd, bytes_.data(), bytes_.size(),
                           IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE));
  if (!region_) ipc::throw_errno("ibv_reg_mr");
}

Connection::~Connection() {
  rdma_disconnect(id());
  rdma_destroy_qp(id());
}

rdma_conn_param Connection::parameters(uint32_t connections) {
  greeting_ = {Greeting::kMagic, connections, region_->rkey, reinterpret_cast<uint64_t>(bytes_.data())};
  rdma_conn_param parameters{};
  parameters.private_data = &greeting_;
  parameters.private_data_len = sizeof greeting_;
  parameters.responder_resources = RDMA_MAX_RESP_RES;
  parameters.initiator_depth = RDMA_MAX_INIT_DEPTH;
  parameters.retry_count = 7;
  return parameters;
}

void Connection::post(ibv_wr_opcode opcode, uint32_t length, uint32_t count, bool fenced) {
  ibv_sge buffer{reinterpret_cast<uint64_t>(bytes_.data()), length, region_->lkey};
  ibv_send_wr request{};
  request.sg_list = &buffer;
  request.num_sge = 1;
  request.opcode = opcode;
  request.send_flags = fenced ? IBV_SEND_FENCE : 0;
  request.wr.rdma = {peer.address, peer.rkey};
  requests_.assign(count, request);
  for (uint32_t i = 1; i < count; i++) requests_[i - 1].next = &requests_[i];
  requests_.back().send_flags |= IBV_SEND_SIGNALED;
  ibv_send_wr* refused = nullptr;
  if (rdma_seterrno(ibv_post_send(id()->qp, requests_.data(), &refused)) != 0) ipc::throw_errno("posting a request");
}

ibv_wc_status Connection::await() {
  ibv_wc completion{};
  if (rdma_get_send_comp(id(), &completion) != 1) ipc::throw_errno("waiting for a completion");
  return completion.status;
}

}  // namespace roced::selftest
