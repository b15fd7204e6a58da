// What posts and polls do besides their work while is_inspecting(): rules, the trace, and the limits of `--like`.
#pragma once

#include "lib/objects/cq.h"
#include "lib/objects/qp.h"
#include "lib/objects/rules.h"
#include "lib/objects/srq.h"

namespace roced::lib {

// Each is for the requests that a call has staged, with their queue's lock held. It returns the errno with which that
// call is to fail, and then none of them may be posted.
int inspect_sends(Qp& qp, uint32_t call);
int inspect_receives(Qp& qp);
int inspect_receives(Srq& srq);

void inspect_completion(Cq& cq, const ipc::Completion& completion);

}  // namespace roced::lib
