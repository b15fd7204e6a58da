#pragma once

#include "lib/cm/id.h"

namespace roced::rdmacm {

// For the id's own QP; they do nothing if it has none. Without depths, the connection's are used. Throws ipc::Error.
void connect_qp(Id& id, std::optional<uint8_t> responder_resources = {}, std::optional<uint8_t> initiator_depth = {});
void fail_qp(const Id& id);

}  // namespace roced::rdmacm
