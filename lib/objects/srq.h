#pragma once

#include "lib/objects/context.h"
#include "lib/objects/ring_writer.h"

namespace roced::lib {

struct Srq : ibv_srq {
  Block header, slots;
  uint32_t sges = 0;
  ibv_cq* xrc_cq = nullptr;  // null unless it is an XRC SRQ
  uint32_t xrc_number = 0;
  uint32_t async_events = 0;  // given to the program; guarded by the context's mutex
  RingWriter<ipc::ReceiveWqe> receives;
};

}  // namespace roced::lib
