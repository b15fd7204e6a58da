// The control messages of XRC. A send QP is made by CreateQp, and both kinds of QP are changed, queried and destroyed
// as any other is.
#pragma once

#include "ipc/messages.h"

namespace roced::ipc {

// A domain without a file is always a new one.
struct OpenXrcDomain : Request<Type::kOpenXrcDomain, Handle> {
  uint32_t flags;  // O_CREAT and O_EXCL
  uint32_t has_file;
  uint64_t file_device, inode;
};
using CloseXrcDomain = Destroy<Type::kCloseXrcDomain>;

// Lets the domain's receive QPs use an SRQ. Answers with the SRQ's number.
struct AddXrcSrq : Request<Type::kAddXrcSrq, Handle> {
  uint32_t domain, srq, cq;
};
using RemoveXrcSrq = Destroy<Type::kRemoveXrcSrq>;  // due before DestroySrq

struct XrcQpOpened {
  uint32_t handle, qpn;
};

// Makes a receive QP, or gives this context a handle to one that exists.
struct OpenXrcQp : Request<Type::kOpenXrcQp, XrcQpOpened> {
  uint32_t domain, create, qpn;
};

}  // namespace roced::ipc
