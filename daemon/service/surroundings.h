#pragma once

namespace roced::service {

// Raises the limits on descriptors and file size as far as they go. Then throws ipc::Error if the daemon lacks
// something without which DPDK would fail obscurely, or abort.
void prepare_surroundings();

}  // namespace roced::service
