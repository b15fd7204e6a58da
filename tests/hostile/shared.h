#pragma once

#include "ipc/support/mapping.h"

namespace roced::test {

// An object that children forked afterwards share with the test.
template <class Object>
class Shared {
 public:
  Shared() { new (memory_.data()) Object{}; }
  Object* operator->() const { return reinterpret_cast<Object*>(memory_.data()); }
  Object& operator*() const { return *operator->(); }

 private:
  ipc::Mapping memory_ = ipc::Mapping::shared(ipc::make_sealed_memory("shared", sizeof(Object)).get(), sizeof(Object));
};

}  // namespace roced::test
