#pragma once

// glibc has it from 2.32 on, and the tarball is built for 2.28.
extern "C" [[gnu::weak, gnu::visibility("default")]] char roced_single_threaded __asm__("__libc_single_threaded");

namespace roced::lib {

// False if there may be another thread.
inline bool is_single_threaded() { return &roced_single_threaded != nullptr && roced_single_threaded != 0; }

}  // namespace roced::lib
