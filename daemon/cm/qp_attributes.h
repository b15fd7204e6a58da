#pragma once

#include "daemon/cm/connection.h"
#include "ipc/cm_messages.h"

namespace roced::cm {

// What moves a QP of this type to INIT, RTR or RTS. `connection` is null if there is none yet. Throws ipc::Error.
ipc::CmQpAttributes qp_attributes(uint32_t state, ibv_qp_type type, const Connection* connection, const Device& device);

}  // namespace roced::cm
