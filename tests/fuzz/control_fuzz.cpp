// Any control messages, from the daemon's user or a stranger, to a whole daemon with its worker and the pair.
#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include <csignal>

#include "daemon/control/cm_service.h"
#include "daemon/control/faults.h"
#include "daemon/server/requests.h"
#include "ipc/capture.h"
#include "ipc/cm_messages.h"
#include "ipc/import_messages.h"
#include "ipc/report_messages.h"
#include "ipc/xrc_messages.h"
#include "tests/fuzz/input.h"

namespace roced::fuzz {
namespace {

constexpr uint64_t kArenaBytes = 1 << 16;

struct Sample {
  template <class Request>
  Sample(const Request& request) : type(static_cast<uint32_t>(Request::kType)), body(ipc::bytes_of(request)) {}

  uint32_t type;
  std::string body;
};

ipc::ModifyQp move_qp(ibv_qp_state state, uint32_t mask, const ibv_ah_attr& address) {
  ipc::ModifyQp request{{}, 1, mask | IBV_QP_STATE, 0, 0, {}};
  request.attributes.qp_state = state;
  request.attributes.port_num = 1;
  request.attributes.path_mtu = IBV_MTU_1024;
  request.attributes.ah_attr = address;
  return request;
}

// Good requests for the input to spoil. The first kOpening make the objects that the rest name.
constexpr size_t kOpening = 7;
std::vector<Sample> make_samples(const net::Device& peer, const ipc::Fd& arena) {
  struct stat file {};
  fstat(arena.get(), &file);
  using namespace ipc;
  const ibv_ah_attr address{{std::bit_cast<ibv_gid>(peer.gids[0]), 0, 0, 0, 0}, 0, 0, 0, 0, 1, 1};
  const Range range{0x10000, 0x10000, 4096, 1, 0, {}};
  const std::array group = wire::Gid::from_ipv4({239, 0, 0, 1}).bytes;
  const CmAddress listener{peer.gids[0].bytes, 7471, 0, 0};
  return {
      Hello{{}, kProtocolVersion},
      Open{{}, 0},
      AllocPd{},
      CreateCq{{}, 4, 0},
      CreateQp{{}, 1, 1, 1, 0, IBV_QPT_RC, 0, {4, 4, 1, 1, 0}},
      AddPiece{{}, 1, PieceKind::kMoved, 0, 4096, 0, kArenaBytes, 0, file.st_dev, file.st_ino},
      Register{{}, 1, IBV_ACCESS_LOCAL_WRITE, range},
      Close{},
      StartCopyEngine{},
      Register{{}, 1, IBV_ACCESS_LOCAL_WRITE, {0x10000, 0x10000, 4096, 0, 1, {}}},
      DeallocPd{{}, 1},
      AllocPd{{}, 1},
      Reregister{{}, 0, 1, 0, 1, range},
      AllocRegion{{}, 1, 4},
      AllocWindow{{}, 1, IBV_MW_TYPE_2},
      InvalidateKey{},
      FreeKey{},
      CreateChannel{},
      DestroyChannel{{}, 1},
      CreateCq{{}, 4, 1},
      ResizeCq{{}, 1, 64},
      DestroyCq{{}, 1},
      CreateSrq{{}, 1, {4, 1}},
      ModifySrq{{}, 1, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT, 8, 1, 0},
      DestroySrq{{}, 1},
      ModerateCq{{}, 1, 4, 100},
      OpenXrcDomain{{}, O_CREAT, 1, 1, 1},
      AddXrcSrq{{}, 1, 1, 1},
      OpenXrcQp{{}, 1, 1, 0},
      RemoveXrcSrq{{}, 1},
      CloseXrcDomain{{}, 1},
      CreateQp{{}, 1, 1, 1, 0, IBV_QPT_XRC_SEND, 0, {}},
      AllocNullRegion{{}, 1},
      AllocDeviceMemory{{}, 64},
      ImportDeviceMemory{{}, 1},
      FreeDeviceMemory{{}, 1},
      ImportContext{},
      ImportPd{{}, 1},
      ImportRegion{{}, 1, 0},
      CreateAddress{{}, 1, address},
      DestroyAddress{{}, kMaxAddresses},
      ResolveMac{{}, address},
      CreateQp{{}, 1, 1, 1, 0, IBV_QPT_UD, 0, {}},
      CreateQp{{}, 1, 1, 1, 1, IBV_QPT_UC, 0, {}},
      AttachGroup{{}, 2, group},
      DetachGroup{{}, 2, group},
      move_qp(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, address),
      move_qp(IBV_QPS_RTR,
              IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                  IBV_QP_MIN_RNR_TIMER,
              address),
      move_qp(IBV_QPS_RTS,
              IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC, address),
      move_qp(IBV_QPS_ERR, 0, address),
      QueryQp{{}, 1},
      DestroyQp{{}, 1},
      QueryPort{},
      Status{},
      ListKeys{},
      ExplainKey{},
      SetFaults{{}, 0, {.drop = 0.5}},
      SetLink{},
      FailQp{},
      Stats{},
      ListClients{},
      ListQps{},
      ListCqs{},
      ListCmIds{},
      SampleQps{},
      StartCapture{{}, 0, kCaptureIn | kCaptureOut, 128, kLeastCaptureBuffer},
      StopCapture{},
      CmCreateChannel{},
      CmDestroyChannel{},
      CmGetEvent{},
      CmCreateId{{}, 0, RDMA_PS_TCP, IBV_QPT_RC},
      CmDestroyId{},
      CmBind{{}, 0, listener},
      CmListen{},
      CmResolveAddress{{}, 0, 100, 0, listener},
      CmResolveRoute{},
      CmConnect{},
      CmDisconnect{}};
}

class ControlWorld {
 public:
  ControlWorld() {
    std::signal(SIGPIPE, SIG_IGN);
    spdlog::set_level(spdlog::level::off);
    open(kBystander, geteuid() + 1);
    bystanders_key_ = last_key_;
    bystanders_entry_ = shared_.keys.table.find(keys::Key(last_key_).index());
    before_ = census();
  }

  void run(Input& input) {
    open(kAttacker, geteuid() + 2 * input.below(2));
    while (!input.empty()) send_one(input);
    cm_.disconnected(clients_.at(kAttacker).socket.get());
    clients_.erase(kAttacker);
    for (uint32_t device = 0; device < shared_.network.devices().size(); device++) {
      if (shared_.devices.injected[device].link_down) control::inject(daemon(), ipc::SetLink{{}, device, 1});
      if (faults_set_) control::inject(daemon(), ipc::SetFaults{{}, device, {}});
    }
    shared_.strands.drain();
    faults_set_ = false;
    insist(bystanders_entry_->load().is_valid_with(keys::Key(bystanders_key_).tag()),
           "another client's key stays valid");
    insist(census() == before_, "a client's objects, and no others, go with it");
  }

 private:
  static constexpr int kBystander = 1, kAttacker = 2;

  control::Daemon daemon() { return {shared_, cm_, clients_}; }

  std::array<uint64_t, 12> census() const {
    return {shared_.quotas.pds.used(),
            shared_.keys.table.size(),
            shared_.quotas.channels.used(),
            shared_.quotas.cqs.used(),
            shared_.quotas.qps.used(),
            shared_.quotas.srqs.used(),
            shared_.quotas.addresses.used(),
            shared_.quotas.fast_segments.used(),
            shared_.quotas.queue_bytes.used(),
            shared_.quotas.key_count.used(),
            shared_.quotas.mapped,
            cm_.id_count()};
  }

  void open(int number, uid_t user) {
    clients_[number].peer = {getpid(), user, 0};
    for (const Sample& sample : std::span(samples_).first(kOpening))
      insist(send(number, sample.type, sample.body, true) == 0, "a good request is served");
  }

  uint32_t send(int number, uint32_t type, std::string body, bool with_arena) {
    ipc::Message request{type, std::move(body), {}};
    if (with_arena) request.fds.emplace_back(dup(arena_.get()));
    control::Client& client = clients_.at(number);
    ipc::Message reply;
    shared_.strands.post(client.strand, [&] { reply = server::answer(daemon(), client, std::move(request)); });
    shared_.strands.drain();
    insist(reply.body.size() <= ipc::kMaxMessageBytes, "a reply fits in a message");
    const bool made_key = ipc::Type{type} == ipc::Type::kRegister || ipc::Type{type} == ipc::Type::kAllocRegion ||
                          ipc::Type{type} == ipc::Type::kAllocWindow;
    if (reply.head == 0 && made_key) std::memcpy(&last_key_, reply.body.data(), sizeof last_key_);
    const bool made_handle =
        ipc::Type{type} == ipc::CmCreateChannel::kType || ipc::Type{type} == ipc::CmCreateId::kType;
    if (reply.head == 0 && made_handle) std::memcpy(&last_cm_handle_, reply.body.data(), sizeof last_cm_handle_);
    faults_set_ |= reply.head == 0 && ipc::Type{type} == ipc::Type::kSetFaults;
    return reply.head;
  }

  void send_one(Input& input) {
    auto [type, body] = input.pick(samples_);
    if (input.rarely()) {
      type = input.around(input.below(2) * ipc::kFirstCmType + input.below(64));
      body.assign(input.below(2) == 0 ? 4 * input.below(80) : input.below(256), '\0');
    }
    // Keys are random, so the input cannot find one. A request that takes one has it first.
    const std::array<uint32_t, 4> keys{last_key_, last_key_ >> 8, bystanders_key_, bystanders_key_ >> 8};
    if (body.size() >= sizeof(uint32_t) && input.below(4) == 3)
      std::memcpy(body.data(), &input.pick(keys), sizeof(uint32_t));
    // Nor can it find the CM's handles, which never start again.
    if (const uint32_t handle = last_cm_handle_ - input.below(3);
        type >= ipc::kFirstCmType && body.size() >= sizeof handle)
      std::memcpy(body.data(), &handle, sizeof handle);
    input.scribble({reinterpret_cast<uint8_t*>(body.data()), body.size()});
    send(kAttacker, type, std::move(body), ipc::Type{type} == ipc::Type::kAddPiece && !input.rarely());
    if (type >= ipc::kFirstCmType) cm_.run();
  }

  control::SharedState shared_{control::SharedSettings{}};
  control::CmService cm_{shared_.devices, shared_.management};
  control::Clients clients_;
  const ipc::Fd arena_ = ipc::make_sealed_memory("arena", kArenaBytes);
  const std::vector<Sample> samples_ = make_samples(shared_.devices.at(1), arena_);
  uint32_t last_key_ = 0, bystanders_key_ = 0, last_cm_handle_ = 0;
  const keys::Entry* bystanders_entry_ = nullptr;
  bool faults_set_ = false;
  std::array<uint64_t, 12> before_{};
};

}  // namespace
}  // namespace roced::fuzz

extern "C" int fuzz_control(const uint8_t* data, size_t size) {
  static auto* const world = new roced::fuzz::ControlWorld;
  roced::fuzz::Input input(data, size);
  world->run(input);
  return 0;
}
