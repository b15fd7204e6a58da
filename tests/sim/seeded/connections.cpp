#include "tests/sim/seeded/connections.h"

#include "tests/sim/seeded/checks.h"

namespace roced::seeded {
namespace {

void move(World& world, End& end, ibv_qp_state state, uint32_t mask = 0,
          const std::optional<transport::Path>& path = {}) {
  world.trace("qp {} goes to state {}", end.number, static_cast<int>(state));
  end.modify(state, mask, end.session.attributes, path);
  check_reports(world, end.worker.runtime.worker);
}

void bring_up(World& world, End& end) {
  const ibv_qp_attr& attributes = end.session.attributes;
  world.trace(
      "qp {}: service {:02x}, device {}, worker {}, peer {}, srq {}, mtu {}, psn {:06x}, timeout {}, retries {}",
      end.number, static_cast<int>(end.service()), end.device, end.worker.runtime.worker, end.peer->number,
      end.uses_srq(), 128 << attributes.path_mtu, attributes.sq_psn, attributes.timeout, attributes.retry_cnt);
  if (end.service() == Service::kUd) {
    move(world, end, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
    move(world, end, IBV_QPS_RTR);
    return move(world, end, IBV_QPS_RTS, IBV_QP_SQ_PSN);
  }
  const bool reliable = end.is_reliable();
  move(world, end, IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
  move(world, end, IBV_QPS_RTR,
       IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           (reliable ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0),
       path_between(end.device, end.peer->device, end.ipv6));
  move(world, end, IBV_QPS_RTS,
       IBV_QP_SQ_PSN | (reliable ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC : 0));
}

void connect(World& world, End& first) {
  Dice& dice = world.dice;
  const ibv_mtu mtu = dice.pick({IBV_MTU_256, IBV_MTU_256, IBV_MTU_512, IBV_MTU_1024, IBV_MTU_2048, IBV_MTU_4096});
  first.ipv6 = first.peer->ipv6 = dice.one_in(2);
  for (End* end : {&first, first.peer}) {
    ibv_qp_attr &own = end->session.attributes, &peers = end->peer->session.attributes;
    own.port_num = 1;
    own.qkey = kQkey;
    own.qp_access_flags = ipc::kAccessRemote;
    own.path_mtu = mtu;
    own.dest_qp_num = end->peer->number;
    own.sq_psn = peers.rq_psn = wire::kMask24 - dice.below(dice.pick({4, 40, 200}));
    own.max_rd_atomic = peers.max_dest_rd_atomic = dice.pick({1, 2, 4, 16});
    own.timeout = dice.between(7, 10);
    own.retry_cnt = dice.pick({7, 7, 7, 3});
    own.rnr_retry = dice.one_in(10) ? dice.below(7) : 7;
    own.min_rnr_timer = dice.between(4, 14);
    own.en_sqd_async_notify = 1;
  }
  for (End* end : {&first, first.peer}) bring_up(world, *end);
}

void reconnect(World& world, End& first) {
  for (End* end : {&first, first.peer}) check_session_over(world, *end);
  for (End* end : {&first, first.peer}) {
    world.cluster.network.purge(end->core.number);
    move(world, *end, IBV_QPS_RESET);
    end->session = {};
  }
  connect(world, first);
  world.note("reconnection");
}

void resume(World& world, End& end) {
  Session& session = end.session;
  if (end.state() == IBV_QPS_SQE) {
    session.flushed_below = session.works.size();
    world.note("SQE left");
  }
  session.draining = session.drained = false;
  session.held_from = SIZE_MAX;
  move(world, end, IBV_QPS_RTS);
}

void force_error(World& world, End& end) {
  if (end.state() == IBV_QPS_ERR) return;
  end.session.error_explained = true;
  move(world, end, IBV_QPS_ERR);
}

}  // namespace

void add_connection(World& world, Service service) {
  Dice& dice = world.dice;
  const uint32_t device = dice.below(kDevices);
  const bool xrc = service == Service::kXrc;
  End& first = world.ends.emplace_back(world.cluster, world.ends.size(), device, service, !xrc && dice.one_in(2));
  const uint32_t other = dice.one_in(6) ? device : 1 - device;
  End& second = world.ends.emplace_back(world.cluster, world.ends.size(), other, service, xrc || dice.one_in(2));
  first.peer = &second;
  second.peer = &first;
  connect(world, first);
  if (service != Service::kUd) return;
  for (End* end : {&first, &second}) {
    world.datagram_ends.push_back(end);
    end->in_groups = !dice.one_in(4);
    for (const bool ipv6 : {false, true}) {
      if (end->in_groups) end->worker.scheduler.qps().join(end->core, path_to_group(0, ipv6).route.destination);
    }
  }
}

void disturb(World& world, End& end) {
  if (end.state() != IBV_QPS_RTS) return;
  if (end.service() != Service::kUd && world.dice.one_in(6)) {
    world.note("forced error");
    return force_error(world, end);
  }
  end.session.draining = true;
  end.session.held_from = end.session.works.size();
  move(world, end, IBV_QPS_SQD, IBV_QP_EN_SQD_ASYNC_NOTIFY);
}

void look_after(World& world, End& end) {
  Dice& dice = world.dice;
  Session& session = end.session;
  if (session.closing) {
    if (is_closed(end) && is_closed(*end.peer)) reconnect(world, end);
  } else if (end.state() == IBV_QPS_ERR) {
    expect(end.service() != Service::kUd, "nothing here takes a UD QP to ERR");
    // Sometimes late enough for the peer to find out by itself.
    if (session.close_at == Time::max()) session.close_at = world.now + dice.up_to(dice.pick({100us, 500us, 10000us}));
    if (world.now < session.close_at) return;
    begin_closing(world, end);
    begin_closing(world, *end.peer);
  } else if (end.state() == IBV_QPS_SQE || (end.state() == IBV_QPS_SQD && session.drained)) {
    if (dice.one_in(2)) resume(world, end);
  } else if (end.state() == IBV_QPS_SQD && !world.healed && dice.one_in(20)) {
    resume(world, end);
  }
}

void begin_closing(World& world, End& end) {
  end.session.closing = true;
  force_error(world, end);
}

bool is_closed(End& end) {
  const Session& session = end.session;
  // ibv_modify_qp waits for the QP's jobs.
  return !end.core.has_pending_copies(transport::Stream::kResponder) && end.sends.completed() == end.sends.posted() &&
         (end.uses_srq() ? session.last_wqe_seen : session.received == session.receives.size());
}

}  // namespace roced::seeded
