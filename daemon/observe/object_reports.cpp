#include "daemon/control/cm_service.h"
#include "daemon/keys/explain.h"
#include "daemon/observe/failure_text.h"
#include "daemon/observe/json.h"
#include "daemon/observe/page.h"
#include "daemon/observe/reports.h"
#include "daemon/wire/gid_text.h"

namespace roced::observe {
namespace {

using Qp = control::ClientQps::Qp;
using Cq = control::ClientCqs::Cq;

// A QP's row has at most 1,200 bytes and any other 500, so these keep a reply within ipc::kMaxMessageBytes.
constexpr size_t kQpsPerPage = 48, kRowsPerPage = 128;

// The rows of one reply, each of which starts with its owner.
class Rows {
 public:
  void add(const control::Client& client, const Json& fields) {
    if (std::exchange(last_, &client) != &client) name_ = process_name(client);
    rows_.push_back(
        {{"client", client.socket.get()}, {"pid", client.peer.pid}, {"uid", client.peer.uid}, {"process", name_}});
    rows_.back().update(fields);
  }
  size_t size() const { return rows_.size(); }
  std::string finish(uint64_t next) {
    return serialise({{"rows", std::move(rows_)}, {"next", value_if(next != 0, next)}});
  }

 private:
  Json rows_ = Json::array();
  const control::Client* last_ = nullptr;
  std::string name_;
};

// What a report needs of a QP, copied on its worker.
struct QpState {
  ibv_qp_attr attributes;
  transport::QpCounters counters;
  transport::Failure failure;
  wire::Psn next, unacknowledged, expected;
  uint32_t sends_outstanding, window;
  uint64_t paced_rate;  // 0 if it is not being paced

  static QpState of(const transport::QueuePair& qp) {
    return {qp.all_attributes(),
            qp.counters,
            qp.failure,
            wire::Psn(qp.requester.next),
            wire::Psn(qp.requester.unacknowledged),
            qp.responder.expected,
            qp.sends().fetched() - qp.sends().completed(),
            qp.requester.window.packets(),
            qp.rate.pacer.is_limiting() ? qp.rate.pacer.bits_per_second() : 0};
  }
};

uint64_t retransmits(const transport::QpCounters& counters) {
  return uint64_t{counters.recoveries} + counters.probes + counters.rnr_waits;
}

Page<Qp> find_qps(const View& view, const ipc::Selection& selection, size_t most) {
  return find_page<Qp>(
      view, selection, most, [](const control::DeviceContext& context) -> auto& { return context.qps.qps(); },
      [&](const Qp& qp) { return selection.qpn == ipc::Selection::kAny || selection.qpn == value(qp.state->number); });
}

// Keeps the page's objects as they are, while the report waits for workers.
template <class Object>
void add_clients(control::Strands::Visit& visit, const Page<Object>& page) {
  for (const auto& item : page.items) visit.add(item.client->strand);
}

// What `read` makes of each QP, on that QP's worker. Nothing for those of a stalled worker.
template <class Read>
auto read_on_owners(const control::WorkerPool& workers, const Page<Qp>& page, Read read) {
  std::vector<std::optional<std::invoke_result_t<Read, const transport::QueuePair&>>> results(page.items.size());
  for (uint32_t number = 0; number < workers.size(); number++) {
    const auto is_owned = [&](const Page<Qp>::Item& item) {
      return workers.owner_of(item.object->state->number) == number;
    };
    if (std::ranges::none_of(page.items, is_owned)) continue;
    workers.try_call(number, [&](control::WorkerState /*unused*/) {
      for (size_t i = 0; i < results.size(); i++) {
        if (is_owned(page.items[i])) results[i] = read(*page.items[i].object->state);
      }
    });
  }
  return results;
}

const char* type_name(ibv_qp_type type) {
  switch (type) {
    case IBV_QPT_RC: return "RC";
    case IBV_QPT_UC: return "UC";
    case IBV_QPT_XRC_SEND: return "XRC_SEND";
    case IBV_QPT_XRC_RECV: return "XRC_RECV";
    default: return "UD";
  }
}

ibv_qp_type type_of(const transport::QueuePair& qp) {
  if (qp.service == wire::Service::kXrc) return qp.is_xrc_target() ? IBV_QPT_XRC_RECV : IBV_QPT_XRC_SEND;
  return qp.service == wire::Service::kRc ? IBV_QPT_RC : qp.service == wire::Service::kUc ? IBV_QPT_UC : IBV_QPT_UD;
}

Json describe_failure(const transport::Failure& failure) {
  if (failure.cause == transport::Failure::kNone) return nullptr;
  const FailureText text = explain(failure);
  const transport::Time age = worker::clock_now() - failure.time();
  return {{"cause", text.cause},
          {"reason", text.reason},
          {"text", text.sentence},
          {"age_ns", age.count()},
          {"age", keys::duration_text(age)}};
}

Json describe_qp(const control::WorkerPool& workers, const Page<Qp>::Item& item, const QpState& state) {
  constexpr std::array kStates{"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
  const transport::QueuePair& setup = *item.object->state;
  const ibv_qp_type type = type_of(*item.object->state);
  const bool has_queues = type != IBV_QPT_XRC_RECV;
  const ibv_qp_attr& attributes = state.attributes;
  const transport::QpCounters& counters = state.counters;
  const bool connected = setup.service != wire::Service::kUd && attributes.ah_attr.is_global != 0;
  return {{"device", item.client->context->device.name},
          {"qpn", value(setup.number)},
          {"type", type_name(type)},
          {"state", kStates.at(attributes.qp_state)},
          {"peer", value_if(connected, to_text(std::bit_cast<wire::Gid>(attributes.ah_attr.grh.dgid)))},
          {"peer_qpn", value_if(connected, attributes.dest_qp_num)},
          {"mtu", value_if(connected, 128U << attributes.path_mtu)},
          {"sq_psn", state.next.value()},
          {"unacknowledged_psn", state.unacknowledged.value()},
          {"rq_psn", state.expected.value()},
          {"worker", workers.owner_of(setup.number)},
          {"pd", has_queues ? Json(item.object->pd->handle) : Json()},
          {"send_cq", value_if(has_queues, setup.send_cq.handle())},
          {"receive_cq", value_if(setup.service != wire::Service::kXrc, setup.receive_cq.handle())},
          {"uses_srq", !has_queues || setup.srq != nullptr},
          {"send_depth", has_queues ? setup.shape.send_depth : 0},
          {"receive_depth", setup.service != wire::Service::kXrc ? setup.shape.receive_depth : 0},
          {"sends_outstanding", state.sends_outstanding},
          {"window", state.window},
          {"paced_bits_per_second", value_if(state.paced_rate != 0, state.paced_rate)},
          {"frames_sent", counters.sent.frames},
          {"bytes_sent", counters.sent.bytes},
          {"frames_received", counters.received.frames},
          {"bytes_received", counters.received.bytes},
          {"retransmits", retransmits(counters)},
          {"recoveries", counters.recoveries},
          {"probes", counters.probes},
          {"rnr_waits", counters.rnr_waits},
          {"timeouts", counters.timeouts},
          {"failure", describe_failure(state.failure)}};
}

// Only the QP's worker could say what is null here.
Json describe_stalled_qp(const control::WorkerPool& workers, const Page<Qp>::Item& item) {
  constexpr std::array<std::string_view, 10> kKnown{"device",  "qpn",        "type",     "worker",     "pd",
                                                    "send_cq", "receive_cq", "uses_srq", "send_depth", "receive_depth"};
  Json row = describe_qp(workers, item, {});
  for (const auto& field : row.items()) {
    if (std::ranges::count(kKnown, field.key()) == 0) field.value() = nullptr;
  }
  row["state"] = "stalled";
  return row;
}

const char* port_space_name(uint16_t space) {
  return space == RDMA_PS_TCP ? "tcp" : space == RDMA_PS_UDP ? "udp" : space == RDMA_PS_IB ? "ib" : "ipoib";
}

Json describe_cm_id(const control::Daemon& daemon, const cm::Id& id) {
  constexpr std::array kStages{"idle", "bound", "listen", "resolving", "address_resolved", "route_resolved", "closed"};
  const auto& connections = daemon.cm.manager().agent().connections();
  const auto found = connections.find(id.connection);
  const cm::Connection* connection =
      found != connections.end() && found->second.owner == id.handle ? &found->second : nullptr;
  const bool bound = id.stage != cm::Stage::kIdle, aimed = id.stage > cm::Stage::kListening;
  return {{"device", id.peer_path ? Json(daemon.shared.devices.at(id.peer_path->device).name) : Json()},
          {"id", id.handle},
          {"state", connection != nullptr ? name_of(connection->state) : kStages.at(static_cast<size_t>(id.stage))},
          {"port_space", port_space_name(id.port_space)},
          {"type", type_name(id.type)},
          {"address", value_if(bound, to_text(id.local.ip))},
          {"port", value_if(bound, id.local.port)},
          {"peer", value_if(aimed, to_text(id.remote.ip))},
          {"peer_port", value_if(aimed, id.remote.port)},
          {"qpn", connection != nullptr && connection->local_qpn != 0 ? Json(connection->local_qpn) : Json()},
          {"peer_qpn", connection != nullptr && connection->knows_peer ? Json(connection->remote_qpn) : Json()},
          {"unread_events", id.unread}};
}

}  // namespace

// A connection that holds nothing, such as the asker's own, is left out.
std::string report(const View& view, const ipc::ListClients& request) {
  const control::Clients& clients = view.daemon.clients;
  const ipc::Selection& selection = request.selection;
  Rows rows;
  for (auto at = clients.lower_bound(socket_at(selection.cursor)); at != clients.end(); ++at) {
    const auto& [socket, client] = *at;
    if (rows.size() == kRowsPerPage) return rows.finish(cursor_at(socket, 0));
    const char* kind = client.context ? "verbs" : client.capture ? "capture" : nullptr;
    if (kind == nullptr && view.daemon.cm.manager().has_client(socket)) kind = "cm";
    const bool any_device = selection.device == ipc::Selection::kAny;
    if (kind == nullptr || !(any_device ? view.selects(client, selection) : view.selects_context(client, selection)))
      continue;
    const ResourceUsage held = resource_usage_of(client);
    rows.add(client, {{"kind", kind},
                      {"device", client.context ? Json(client.context->device.name) : Json()},
                      {"pds", held.pds},
                      {"keys", held.keys},
                      {"cqs", held.cqs},
                      {"srqs", held.srqs},
                      {"qps", held.qps},
                      {"queue_bytes", held.queue_bytes}});
  }
  return rows.finish(0);
}

std::string report(const View& view, const ipc::ListQps& request) {
  const Page<Qp> page = find_qps(view, request.selection, kQpsPerPage);
  control::Strands::Visit visit(view.daemon.shared.strands);
  add_clients(visit, page);
  const control::WorkerPool& workers = view.daemon.shared.workers;
  const std::vector<std::optional<QpState>> states = read_on_owners(workers, page, QpState::of);
  Rows rows;
  for (size_t i = 0; i < states.size(); i++) {
    const Page<Qp>::Item& item = page.items[i];
    rows.add(*item.client, states[i] ? describe_qp(workers, item, *states[i]) : describe_stalled_qp(workers, item));
  }
  return rows.finish(page.next);
}

ipc::QpSamples report(const View& view, const ipc::SampleQps& request) {
  ipc::QpSamples reply{};
  const Page<Qp> page = find_qps(view, request.selection, reply.samples.size());
  control::Strands::Visit visit(view.daemon.shared.strands);
  add_clients(visit, page);
  const auto counters =
      read_on_owners(view.daemon.shared.workers, page, [](const transport::QueuePair& qp) { return qp.counters; });
  for (size_t i = 0; i < counters.size(); i++) {
    if (!counters[i]) continue;
    reply.samples[reply.count++] = {static_cast<uint32_t>(page.items[i].client->socket.get()),
                                    value(page.items[i].object->state->number),
                                    counters[i]->sent.frames,
                                    counters[i]->sent.bytes,
                                    counters[i]->received.frames,
                                    counters[i]->received.bytes,
                                    retransmits(*counters[i])};
  }
  reply.next = page.next;
  return reply;
}

std::string report(const View& view, const ipc::ListCqs& request) {
  const Page<Cq> page = find_page<Cq>(
      view, request.selection, kRowsPerPage,
      [](const control::DeviceContext& context) -> auto& { return context.cqs.cqs(); },
      [](const Cq& /*unused*/) { return true; });
  std::vector<uint64_t> unpolled(page.items.size());
  control::Strands::Visit visit(view.daemon.shared.strands);
  add_clients(visit, page);
  bool all_answered = true;
  for (uint32_t number = 0; number < view.daemon.shared.workers.size(); number++) {
    all_answered &= view.daemon.shared.workers.try_call(number, [&](control::WorkerState /*unused*/) {
      for (size_t i = 0; i < unpolled.size(); i++) {
        const auto& cq = *page.items[i].object;
        for (uint32_t lane = number; lane < cq.shape.lanes; lane += view.daemon.shared.workers.size())
          unpolled[i] += cq.queue->unpolled(lane);
      }
    });
  }
  Rows rows;
  for (size_t i = 0; i < unpolled.size(); i++) {
    const auto& [client, handle, cq] = page.items[i];
    rows.add(*client, {{"device", client->context->device.name},
                       {"cq", handle},
                       {"depth", cq->shape.depth},
                       {"unpolled", value_if(all_answered, unpolled[i])},
                       {"users", client->context->cqs.cqs().at(handle).use_count() - 1},
                       {"has_channel", cq->channel != nullptr},
                       {"armed", cq->header.as<ipc::CqHeader>().armed.load() != 0},
                       {"overflowed", cq->queue->overflowed()}});
  }
  return rows.finish(page.next);
}

// Ids are kept in no order, so each page looks at them all and takes the lowest handles from the cursor on.
std::string report(const View& view, const ipc::ListCmIds& request) {
  const ipc::Selection& selection = request.selection;
  std::vector<std::pair<uint32_t, const cm::Id*>> found;
  for (const auto& [handle, id] : view.daemon.cm.manager().ids()) {
    if (handle < selection.cursor) continue;
    if (selection.device != ipc::Selection::kAny && (!id.peer_path || id.peer_path->device != selection.device))
      continue;
    const auto owner = view.daemon.clients.find(id.client);
    if (owner != view.daemon.clients.end() && view.selects(owner->second, selection)) found.emplace_back(handle, &id);
  }
  const size_t count = std::min(found.size(), kRowsPerPage);
  std::partial_sort(found.begin(), found.begin() + static_cast<ptrdiff_t>(count), found.end());
  Rows rows;
  for (const auto& [handle, id] : std::span(found).first(count)) {
    rows.add(view.daemon.clients.at(id->client), describe_cm_id(view.daemon, *id));
  }
  return rows.finish(count < found.size() ? found[count - 1].first + 1ULL : 0);
}

}  // namespace roced::observe
