#pragma once

#include "lib/objects/qp.h"
#include "lib/objects/srq.h"

namespace roced::lib {

// Both throw ipc::Error.
Qp& create_xrc_receive_qp(Context& context, ibv_qp_init_attr_ex& wanted);
// Makes a new SRQ one of the domain's, with the CQ that `wanted` names.
void add_to_xrc_domain(Srq& srq, const ibv_srq_init_attr_ex& wanted);

}  // namespace roced::lib
