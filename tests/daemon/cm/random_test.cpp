// Programs that connect, accept, reject, disconnect and go away at random, over a network that misbehaves.
#include "tests/daemon/cm/world.h"

namespace roced::test {
namespace {

// What one end of one connection has done and seen. The active side's QP number names the connection.
struct End {
  uint32_t id = 0;
  std::vector<uint32_t> events{};
  bool datagram = false, answered = false, established = false, over = false, disconnected = false, gone = false;
  ibv_qp_attr rtr{}, rts{};
};

class Crowd {
 public:
  Crowd(Random& random, uint64_t loss_in_100) : random_(random), lossy_(loss_in_100 != 0), world_({}, random.bits()) {
    // Copies come no later than the packet lifetime that the protocol counts on.
    world_.fate = [this, loss_in_100](const Datagram& /*datagram*/) {
      std::vector<cm::Time> delays(random_.below(100) < loss_in_100 ? 0 : random_.one_in(4) ? 2 : 1);
      for (cm::Time& delay : delays) delay = cm::Time(random_.below(cm::time_of(random_.one_in(3) ? 16 : 3).count()));
      return delays;
    };
    for (Node* node : nodes_) {
      for (const rdma_port_space space : {RDMA_PS_TCP, RDMA_PS_UDP}) node->listen(5000, space, 4);
    }
  }

  void step() {
    Node& node = *random_.pick(nodes_);
    const uint64_t choice = random_.below(10);
    if (choice == 0) start(node);
    if (choice >= 1 && choice <= 4) read_event(node);
    if (choice >= 5 && choice <= 8 && !live_[&node].empty()) {
      act(node, std::next(live_[&node].begin(), random_.below(live_[&node].size()))->second, true);
    }
    if (choice == 9) world_.run(cm::Time(random_.below(cm::time_of(random_.one_in(8) ? 21 : 12).count())));
  }

  // Over a sound network, programs answer all that they are asked until nothing more happens.
  void settle() {
    world_.lose({});
    for (int round = 0; round < 60; round++) {
      for (Node* node : nodes_) {
        while (read_event(*node)) {
        }
        for (const auto& [id, key] : std::map(live_[node])) act(*node, key, false);
      }
      world_.run(5s);
    }
  }

  // Returns how many connections stand.
  size_t check_agreement() {
    size_t standing = 0;
    for (const auto& [key, end] : ends_) {
      INFO("connection " << key.first << (key.second ? ", passive" : ", active"));
      if (end.gone || end.datagram) {
        REQUIRE((end.gone || key.second || end.over));
        continue;
      }
      REQUIRE((end.over || end.established));
      if (end.over) continue;
      const End& peer = ends_.at({key.first, !key.second});
      // Nothing acknowledges a REJ or an RTU. If both are lost, it is the QP that finds out that its peer has gone.
      if (lossy_ && !key.second && !peer.established && (peer.over || peer.gone)) continue;
      REQUIRE((peer.established && !peer.over && !peer.gone));
      REQUIRE(end.rts.sq_psn == peer.rtr.rq_psn);
      REQUIRE(end.rtr.dest_qp_num == key.first + (key.second ? 0 : 1));
      standing++;
    }
    return standing;
  }

  void check_nothing_is_left() {
    for (Node* node : nodes_) {
      REQUIRE(node->bytes_waiting == 0);
      node->manager->remove_client(node->caller.client);
    }
    world_.run(10min);
    for (Node* node : nodes_) {
      REQUIRE(node->manager->ids().empty());
      REQUIRE(node->manager->agent().connections().empty());
      REQUIRE(node->manager->next_deadline() == cm::kNever);
    }
  }

  World& world() { return world_; }

 private:
  using Key = std::pair<uint32_t, bool>;  // and whether this is the passive end

  void start(Node& node) {
    const Key key{next_qpn_ += 2, false};
    End& end = ends_[key];
    end.datagram = random_.one_in(5);
    end.id = node.new_id(end.datagram ? RDMA_PS_UDP : RDMA_PS_TCP);
    live_[&node][end.id] = key;
    const std::string host = (random_.one_in(2) ? "192.0.2." : "2001:db8::") + std::to_string(1 + random_.below(2));
    node.call(ipc::CmResolveAddress{{}, end.id, 0, 0, address(host, random_.one_in(20) ? 5001 : 5000)});
  }

  bool read_event(Node& node) {
    const ipc::CmEvent event = node.next().event;
    if (event.id == 0) return false;
    if (event.type == RDMA_CM_EVENT_CONNECT_REQUEST) {
      const Key key{std::stoul(text_of(event.parameters)), true};
      REQUIRE(!ends_.contains(key));
      ends_[key] = {.id = event.id, .datagram = ends_.at({key.first, false}).datagram};
      live_[&node][event.id] = key;
    }
    const Key key = live_[&node].at(event.id);
    End& end = ends_.at(key);
    INFO("event " << event.type << " of connection " << key.first);
    REQUIRE(std::ranges::count(end.events, event.type) == 0);
    REQUIRE(end.over == (event.type == RDMA_CM_EVENT_TIMEWAIT_EXIT));
    end.events.push_back(event.type);
    switch (event.type) {
      case RDMA_CM_EVENT_ADDR_RESOLVED: node.call(ipc::CmResolveRoute{{}, end.id}); break;
      case RDMA_CM_EVENT_ROUTE_RESOLVED:
        node.call(ipc::CmConnect{{}, end.id, parameters(key.first, std::to_string(key.first))});
        break;
      case RDMA_CM_EVENT_CONNECT_REQUEST: break;
      case RDMA_CM_EVENT_CONNECT_RESPONSE: REQUIRE(text_of(event.parameters) == std::to_string(key.first)); break;
      case RDMA_CM_EVENT_ESTABLISHED:
        REQUIRE(ends_.at({key.first, !key.second}).established);
        REQUIRE((!end.datagram || event.parameters.qpn == key.first + 1));
        end.established = true;
        end.over = end.datagram;
        break;
      case RDMA_CM_EVENT_DISCONNECTED: REQUIRE(end.established); [[fallthrough]];
      default: end.over = true;
    }
    return true;
  }

  void act(Node& node, Key key, bool capricious) {
    End& end = ends_.at(key);
    const uint32_t last = end.events.empty() ? ~0U : end.events.back();
    const bool asked =
        !end.answered && (last == RDMA_CM_EVENT_CONNECT_REQUEST || last == RDMA_CM_EVENT_CONNECT_RESPONSE);
    if (capricious && random_.one_in(end.over ? 2 : 25)) {
      node.call(ipc::CmDestroyId{{}, end.id});
      live_[&node].erase(end.id);
      end.gone = true;
    } else if (asked) {
      answer(node, key, capricious && random_.one_in(8));
    } else if (end.established && !end.datagram && !end.disconnected &&
               (last == RDMA_CM_EVENT_DISCONNECTED || (capricious && random_.one_in(8)))) {
      node.call(ipc::CmDisconnect{{}, end.id});
      end.disconnected = true;
    }
  }

  // This fails if the peer has given up meanwhile, and an event then says so.
  void answer(Node& node, Key key, bool reject) {
    End& end = ends_.at(key);
    end.answered = true;
    end.rtr = node.attributes(end.id, IBV_QPS_RTR);
    end.rts = node.attributes(end.id, IBV_QPS_RTS);
    const int error = error_of([&] {
      if (reject) {
        node.call(ipc::CmReject{{}, end.id, 0, {}});
        end.over = true;
      } else if (key.second) {
        node.call(ipc::CmAccept{{}, end.id, parameters(key.first + 1, std::to_string(key.first))});
        end.established = end.datagram;
      } else {
        node.call(ipc::CmEstablish{{}, end.id});
        end.established = true;
      }
    });
    REQUIRE((error == 0 || error == EINVAL));
  }

  Random& random_;
  const bool lossy_;
  World world_;
  std::array<Node*, 2> nodes_{&world_.a, &world_.b};
  std::map<Key, End> ends_;
  std::map<Node*, std::map<uint32_t, Key>> live_;
  uint32_t next_qpn_ = 0;
};

TEST_CASE("under loss, duplication, reordering and delay, both ends agree and nothing is left") {
  Random random;
  size_t standing = 0;
  uint64_t resent = 0, duplicates = 0;
  for (int run = 0; run < 150; run++) {
    Crowd crowd(random, run % 3 * 10);
    for (int step = 0; step < 2000; step++) crowd.step();
    crowd.settle();
    standing += crowd.check_agreement();
    resent += crowd.world().a.manager->agent().counters().resent;
    duplicates += crowd.world().a.manager->agent().counters().duplicates;
    crowd.check_nothing_is_left();
  }
  CHECK(std::min({uint64_t{standing}, resent, duplicates}) > 500);
}

// Only what it survives and leaves behind is checked: a peer that lies can end its own connections.
TEST_CASE("damaged messages and senseless requests leave nothing behind") {
  Random random;
  for (int run = 0; run < 40; run++) {
    Crowd crowd(random, 5);
    for (int step = 0; step < 1000; step++) crowd.step();
    World& world = crowd.world();
    for (int step = 0; step < 3000; step++) {
      Datagram datagram = random.pick(world.sent);
      for (uint64_t count = random.below(3); count > 0; count--) datagram.mad[random.below(200)] = random.bits();
      if (random.one_in(2)) datagram.mad[17] = 0x10 + random.below(10);
      world.deliver(datagram);

      Node& node = random.one_in(2) ? world.a : world.b;
      const auto id = static_cast<uint32_t>(random.below(120));
      ipc::CmParameters with = parameters(random.below(8));
      if (random.one_in(4)) random.fill({reinterpret_cast<uint8_t*>(&with), sizeof with});
      const std::array<std::function<void()>, 12> requests{
          [&] { node.next(); },
          [&] {
            node.call(ipc::CmAccept{{}, id, with});
          },
          [&] {
            node.call(ipc::CmConnect{{}, id, with});
          },
          [&] {
            node.call(ipc::CmReject{{}, id, 0, with});
          },
          [&] {
            node.call(ipc::CmEstablish{{}, id});
          },
          [&] {
            node.call(ipc::CmNotify{{}, id});
          },
          [&] {
            node.call(ipc::CmDisconnect{{}, id});
          },
          [&] {
            node.call(ipc::CmListen{{}, id, static_cast<int32_t>(random.bits())});
          },
          [&] {
            node.call(ipc::CmMigrate{{}, id, node.channel});
          },
          [&] {
            node.call(ipc::CmQueryQp{{}, id, static_cast<uint32_t>(random.below(5))});
          },
          [&] {
            node.call(ipc::CmDestroyId{{}, id * 3});
          },
          [&] { world.run(cm::Time(random.below(cm::time_of(19).count()))); }};
      error_of(random.pick(requests));
    }
    world.run(1s);
    for (Node* node : {&world.a, &world.b}) {
      while (!node->quiet()) {
      }
    }
    crowd.check_nothing_is_left();
  }
}

}  // namespace
}  // namespace roced::test
