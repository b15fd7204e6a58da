// Control messages. A request is its Type and then its struct, in one SOCK_SEQPACKET message. A reply is an errno
// and then the Reply struct or, after a non-zero errno, a sentence that gives the reason. EINPROGRESS says that the
// daemon, which never waits, has begun something slow, and the request should be sent again.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "ipc/bounds.h"
#include "ipc/device_limits.h"
#include "ipc/faults.h"
#include "ipc/quotas.h"
#include "ipc/rings.h"

namespace roced::ipc {

// Raise this with any change to a layout in this folder. Hello and the form of an error reply never change,
// so that any two versions can tell each other apart.
constexpr uint32_t kProtocolVersion = 9;
constexpr size_t kMaxMessageBytes = 65536;

enum class Type : uint32_t {
  kHello = 0x45434F52,
  kOpen = 1,
  kAllocPd,
  kDeallocPd,
  kRegister,
  kReregister,
  kAllocRegion,
  kAllocWindow,
  kInvalidateKey,
  kFreeKey,
  kCreateChannel,
  kDestroyChannel,
  kCreateCq,
  kDestroyCq,
  kCreateQp,
  kModifyQp,
  kQueryQp,
  kDestroyQp,
  kClose,
  kStatus,
  kListKeys,
  kExplainKey,
  kQueryPort,
  kResizeCq,
  kCreateSrq,
  kModifySrq,
  kDestroySrq,
  kCreateAddress,
  kDestroyAddress,
  kAttachGroup,
  kDetachGroup,
  kSetFaults,
  kSetLink,
  kFailQp,
  kResolveMac,
  kStats,
  kListClients,
  kListQps,
  kListCqs,
  kListCmIds,
  kSampleQps,
  kStartCapture,
  kStopCapture,
  kAddPiece,
  kOpenXrcDomain,
  kCloseXrcDomain,
  kAddXrcSrq,
  kRemoveXrcSrq,
  kOpenXrcQp,
  kModerateCq,
  kAllocDeviceMemory,
  kFreeDeviceMemory,
  kImportContext,
  kImportPd,
  kImportRegion,
  kImportDeviceMemory,
  kAllocNullRegion,
  kStartCopyEngine,
  kWatchRules,
  kAskRules,
  kAddRule,
  kReleaseHolds,
  kRemoveRules,
  kListRules,
  kCountCalls,
  kStartTrace,
  // From the next daemon. See daemon/server/take_over.h.
  kIntroduce,
  kHandOver,
};

// The connection manager's requests have this type and those above it.
constexpr uint32_t kFirstCmType = 0x100;

struct Done {};
struct Handle {
  uint32_t value;
};
struct Json {};  // the reply is JSON text

template <Type type, class Answer>
struct Request {
  static constexpr Type kType = type;
  using Reply = Answer;
};

struct DeviceInfo {
  std::array<char, 32> name;
  uint64_t guid;  // in network order
};

struct Welcome {
  uint32_t workers;
  uint32_t device_count;
  std::array<DeviceInfo, kMaxDevices> devices;
  Quotas quotas;
  DeviceLimits limits;
  uint64_t instance;  // differs for each daemon that has run, but for one that took over
};

struct Hello : Request<Type::kHello, Welcome> {
  uint32_t version;
};

struct PortInfo {
  uint32_t mtu;  // ibv_mtu
  uint32_t up;
  uint32_t ifindex;
  std::array<char, 16> netdev;                         // empty if no kernel interface holds the addresses
  std::array<std::array<uint8_t, 16>, kMaxGids> gids;  // an unused one is all zero
  uint32_t mbps;
};

struct QueryPort : Request<Type::kQueryPort, PortInfo> {  // needs no open device
  uint32_t device;
};

// Shared memory in the context's ring file: `offset` bytes into a chunk, which is mapped as a whole.
struct Block {
  uint64_t chunk_start, chunk_bytes, offset;
};

struct Opened {
  Block doorbells, freed_ranges;
};

// Receives: the ring file, the asynchronous event socket, and one eventfd for each worker.
struct Open : Request<Type::kOpen, Opened> {
  uint32_t device;
};

// Answers with a CopyEngineHeader. Receives: a socket for the engine to hold, on which nothing is sent. The engine must
// end when the daemon closes it, and the daemon ends the context when the engine does.
struct StartCopyEngine : Request<Type::kStartCopyEngine, Block> {};

// Frees everything the context owns. Once it is answered no worker touches the client's memory.
struct Close : Request<Type::kClose, Done> {};

struct AllocPd : Request<Type::kAllocPd, Handle> {
  uint32_t parent = 0;  // if set, the new handle is another name for that PD
};

template <Type type>
struct Destroy : Request<type, Done> {
  uint32_t handle;
};
using DeallocPd = Destroy<Type::kDeallocPd>;
using FreeKey = Destroy<Type::kFreeKey>;  // the handle is the key's index
using DestroyChannel = Destroy<Type::kDestroyChannel>;
using DestroyCq = Destroy<Type::kDestroyCq>;
using DestroyQp = Destroy<Type::kDestroyQp>;
using DestroySrq = Destroy<Type::kDestroySrq>;
using DestroyAddress = Destroy<Type::kDestroyAddress>;

enum class PieceKind : uint32_t {
  kMoved,      // private pages that the library has moved to its memfd
  kAllocated,  // from roced_alloc
  kSharedFile,
};

// Sends a file in memory, for the daemon to map as a stretch of the next region. Answers 0 if it will copy instead.
struct AddPiece : Request<Type::kAddPiece, Handle> {
  uint32_t first;  // of that region's pieces, which come in order
  PieceKind kind;
  uint64_t start, length;                // in the region
  uint64_t extent_start, extent_length;  // what to map of the file; other regions may name the same
  uint64_t offset;                       // in the extent
  uint64_t device, inode;                // of the file
};

// Why some of a region is copied. observe/key_reports.cpp has a sentence for each.
enum class CopyReason : uint32_t {
  kNone,
  kPrivate,
  kAskedFor,
  kOnDemand,
  kNotMovable,
  kReadOnly,
  kNoDescriptor,
  kMappingLimit,
  kCount,
};

// Whatever no piece covers is copied.
struct Range {
  uint64_t address, iova, length;
  uint32_t has_pieces;
  uint32_t region;  // how jobs name it to the copy engine, or 0 if all of it is mapped
  CopyReason reason;
};

struct Register : Request<Type::kRegister, Handle> {  // answers with the key
  uint32_t pd, access;
  Range range;
};

struct Reregister : Request<Type::kReregister, Done> {
  uint32_t handle, pd, access, has_range;
  Range range;
};

struct AllocRegion : Request<Type::kAllocRegion, Handle> {  // answers with the key
  uint32_t pd, max_segments;
};

// A region over every address, for local use only, that reads as zeros and discards what is written.
struct AllocNullRegion : Request<Type::kAllocNullRegion, Handle> {  // answers with the key
  uint32_t pd;
};

struct AllocWindow : Request<Type::kAllocWindow, Handle> {  // answers with the key
  uint32_t pd, type;
};

// Invalidates a fast region without a QP, and answers once that is complete.
struct InvalidateKey : Request<Type::kInvalidateKey, Done> {
  uint32_t key;
};

struct CreateChannel : Request<Type::kCreateChannel, Handle> {};  // receives its socket

struct CqCreated {
  uint32_t handle;
  CqShape shape;
  Block header, lanes;
};

struct CreateCq : Request<Type::kCreateCq, CqCreated> {
  uint32_t depth, channel;  // channel 0 is none
};

// The client must not poll meanwhile. Entries keep their indexes.
struct ResizeCq : Request<Type::kResizeCq, CqCreated> {
  uint32_t handle, depth;
};

// An event waits for `count` completions, or for that long after the first. With either 0 it does not wait.
struct ModerateCq : Request<Type::kModerateCq, Done> {
  uint32_t handle;
  uint16_t count, microseconds;
};

struct SrqState {
  uint32_t handle, limit;
  ReceiveShape shape;
  Block header, slots;
};

struct CreateSrq : Request<Type::kCreateSrq, SrqState> {
  uint32_t pd;
  ReceiveShape shape;
};

// With an empty mask it is a query. The client must not post during a resize, and entries keep their indexes.
struct ModifySrq : Request<Type::kModifySrq, SrqState> {
  uint32_t handle, mask, depth, limit, posted;
};

struct CreateAddress : Request<Type::kCreateAddress, Handle> {
  uint32_t pd;
  ibv_ah_attr attributes;
};

struct ResolveMac : Request<Type::kResolveMac, std::array<uint8_t, 6>> {
  ibv_ah_attr attributes;
};

template <Type type>
struct Membership : Request<type, Done> {
  uint32_t qp;
  std::array<uint8_t, 16> group;
};
using AttachGroup = Membership<Type::kAttachGroup>;
using DetachGroup = Membership<Type::kDetachGroup>;

struct QpCreated {
  uint32_t handle, qpn, worker;
  uint32_t most_sends;  // the send queue holds no more, even if its ring could
  QpShape shape;
  Block rings;
};

struct CreateQp : Request<Type::kCreateQp, QpCreated> {
  uint32_t pd, send_cq, receive_cq, srq;  // srq 0 is none
  uint32_t type, signal_all;              // ibv_qp_type
  QpShape shape;
  uint32_t send_ops = 0;  // as in ibv_qp_init_attr_ex, if the program gave them
};

struct ModifyQp : Request<Type::kModifyQp, Done> {
  uint32_t handle, mask;
  uint32_t sends_posted, receives_posted;  // a move to RESET discards everything below these
  ibv_qp_attr attributes;
};

struct QueryQp : Request<Type::kQueryQp, ibv_qp_attr> {
  uint32_t handle;
};

struct Status : Request<Type::kStatus, Json> {};

// One page of keys; the reply's "next" is the first_index of the following page.
struct ListKeys : Request<Type::kListKeys, Json> {
  uint32_t first_index;
};

struct ExplainKey : Request<Type::kExplainKey, Json> {
  uint32_t key;
};

// All zero ends the faults.
struct SetFaults : Request<Type::kSetFaults, Done> {
  uint32_t device;
  Faults faults;
};

struct SetLink : Request<Type::kSetLink, Done> {
  uint32_t device, up;
};

struct FailQp : Request<Type::kFailQp, Done> {
  uint32_t device, qpn;
};

}  // namespace roced::ipc
