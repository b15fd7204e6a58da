#pragma once

#include <utility>

#include "daemon/memory/kernel_copy.h"

namespace roced::test {

// While it lives, the daemon's code takes the processor for one with these flaws.
class KernelCopyOverride {
 public:
  explicit KernelCopyOverride(memory::KernelCopyFlaws flaws) : real_(std::exchange(memory::kernel_copy_flaws, flaws)) {}
  KernelCopyOverride(const KernelCopyOverride&) = delete;
  KernelCopyOverride& operator=(const KernelCopyOverride&) = delete;
  ~KernelCopyOverride() { memory::kernel_copy_flaws = real_; }

 private:
  memory::KernelCopyFlaws real_;
};

}  // namespace roced::test
