#pragma once

#include "lib/objects/context.h"

namespace roced::lib {

struct ThreadDomain : ibv_td {
  std::atomic<uint32_t> users = 0;
};

// A PD, or a parent domain, which is another name for one.
struct Pd : ibv_pd {
  ibv_pd* parent = nullptr;
  ThreadDomain* thread_domain = nullptr;
};

inline const ibv_pd* protection_domain(const ibv_pd* pd) {
  const ibv_pd* parent = static_cast<const Pd*>(pd)->parent;
  return parent != nullptr ? parent : pd;
}

}  // namespace roced::lib
