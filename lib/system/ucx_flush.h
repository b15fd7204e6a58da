// UCX makes a strong fence of an 8-byte READ whose data it discards. The key for that exists only on mlx5 devices.
// Elsewhere UCX holds a marker that says so, but a release build leaves out the test for the marker, and sends it as
// the key. A READ of no bytes needs no key and is ordered in the same way, so that is posted in its place.
#pragma once

#include <infiniband/verbs.h>

namespace roced::lib {

// For a READ. No key of Roced's has the index 0, so this request could never succeed as it stands.
inline bool is_ucx_flush_without_key(const ibv_send_wr& read) {
  constexpr uint32_t kNoFlushKey = 0xFF, kFlushBytes = 8;
  return read.wr.rdma.rkey == kNoFlushKey && read.wr.rdma.remote_addr == 0 && read.num_sge == 1 &&
         read.sg_list[0].length == kFlushBytes;
}

}  // namespace roced::lib
