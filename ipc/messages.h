// Control messages. A request is its Type and then its struct, in one SOCK_SEQPACKET message. A reply is an errno
// and then the Reply struct or, after a non-zero errno, a sentence that gives the reason.
#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "ipc/bounds.h"
#include "ipc/rings.h"

namespace roced::ipc {

// Raise this with any change to a layout in this folder. Hello and the form of an error reply never change,
// so that any two versions can tell each other apart.
constexpr uint32_t kProtocolVersion = 1;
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
};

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
  std::array<uint8_t, 16> gid;
  uint32_t mtu;  // ibv_mtu
};

struct Welcome {
  uint32_t workers;
  uint32_t device_count;
  std::array<DeviceInfo, kMaxDevices> devices;
};

struct Hello : Request<Type::kHello, Welcome> {
  uint32_t version;
};

// Sends: the client's /proc/self/mem if has_memory, then its arena if has_arena.
// Receives: the doorbells, the asynchronous event pipe, and one eventfd for each worker.
struct Open : Request<Type::kOpen, Done> {
  uint32_t device, has_memory, has_arena;
};

// Frees everything the context owns. Once it is answered no worker touches the client's memory.
struct Close : Request<Type::kClose, Done> {};

struct AllocPd : Request<Type::kAllocPd, Handle> {};

template <Type type>
struct Destroy : Request<type, Done> {
  uint32_t handle;
};
using DeallocPd = Destroy<Type::kDeallocPd>;
using FreeKey = Destroy<Type::kFreeKey>;  // the handle is the key's index
using DestroyChannel = Destroy<Type::kDestroyChannel>;
using DestroyCq = Destroy<Type::kDestroyCq>;
using DestroyQp = Destroy<Type::kDestroyQp>;

// A stretch of a region. With extent_length 0 it is reached by copying; otherwise it lies `offset` bytes into
// that extent of the arena.
struct Piece {
  uint64_t length, extent_start, extent_length, offset;
};

constexpr uint32_t kMaxPieces = 32;

struct Range {
  uint64_t address, iova;
  uint32_t piece_count;
  std::array<Piece, kMaxPieces> pieces;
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

struct AllocWindow : Request<Type::kAllocWindow, Handle> {  // answers with the key
  uint32_t pd, type;
};

// Invalidates a fast region without a QP, and answers once that is complete.
struct InvalidateKey : Request<Type::kInvalidateKey, Done> {
  uint32_t key;
};

struct CreateChannel : Request<Type::kCreateChannel, Handle> {};  // receives the pipe

struct CqCreated {
  uint32_t handle;
  CqShape shape;
};

struct CreateCq : Request<Type::kCreateCq, CqCreated> {  // receives the ring
  uint32_t depth, channel;                               // channel 0 is none
};

struct QpCreated {
  uint32_t handle, qpn, worker;
  QpShape shape;
};

struct CreateQp : Request<Type::kCreateQp, QpCreated> {  // receives the rings
  uint32_t pd, send_cq, receive_cq, signal_all;
  QpShape shape;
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

}  // namespace roced::ipc
