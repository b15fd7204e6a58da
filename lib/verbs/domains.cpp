// Protection, thread and parent domains. Rings must be memory that the daemon shares, so a parent domain's allocator
// is never called, as its contract allows.
#include "lib/objects/domains.h"

using namespace roced;
using namespace roced::lib;

namespace {

ibv_pd* allocate_domain(ibv_context* context, ibv_pd* parent, ibv_td* thread_domain) {
  return or_null([&]() -> ibv_pd* {
    auto pd = std::make_shared<Pd>();
    pd->context = context;
    pd->handle = Context::of(context).daemon().call(ipc::AllocPd{{}, parent != nullptr ? parent->handle : 0}).value;
    pd->parent = parent;
    pd->thread_domain = static_cast<ThreadDomain*>(thread_domain);
    if (thread_domain != nullptr) pd->thread_domain->users++;
    return Context::of(context).keep(std::move(pd));
  });
}

ibv_pd* alloc_parent_domain(ibv_context* context, ibv_parent_domain_init_attr* wanted) {
  ROCED_MAY_FAIL(ibv_alloc_parent_domain, context, nullptr);
  if ((wanted->comp_mask & ~(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)) != 0 ||
      wanted->pd == nullptr || wanted->pd->context != context ||
      (wanted->td != nullptr && wanted->td->context != context)) {
    return fail(EINVAL, nullptr);
  }
  return allocate_domain(context, wanted->pd, wanted->td);
}

ibv_td* alloc_td(ibv_context* context, ibv_td_init_attr* wanted) {
  ROCED_MAY_FAIL(ibv_alloc_td, context, nullptr);
  if (wanted->comp_mask != 0) return fail(EINVAL, nullptr);
  return or_null([&]() -> ibv_td* {
    auto domain = std::make_shared<ThreadDomain>();
    domain->context = context;
    return Context::of(context).keep(std::move(domain));
  });
}

int dealloc_td(ibv_td* handle) {
  ROCED_MAY_FAIL(ibv_dealloc_td, handle, error);
  auto* domain = static_cast<ThreadDomain*>(handle);
  if (domain->users != 0) return fail(EBUSY);
  Context::of(handle).forget(domain);
  return 0;
}

}  // namespace

void roced::lib::install_domain_ops(Context& context) {
  context.alloc_parent_domain = alloc_parent_domain;
  context.alloc_td = alloc_td;
  context.dealloc_td = dealloc_td;
}

ROCED_EXPORT ibv_pd* ibv_alloc_pd(ibv_context* context) {
  ROCED_FORWARD(context, ibv_alloc_pd, context);
  ROCED_MAY_FAIL(ibv_alloc_pd, context, nullptr);
  return allocate_domain(context, nullptr, nullptr);
}

ROCED_EXPORT int ibv_dealloc_pd(ibv_pd* handle) {
  ROCED_FORWARD(handle, ibv_dealloc_pd, handle);
  ROCED_MAY_FAIL(ibv_dealloc_pd, handle, error);
  return errno_of([&] {
    auto* pd = static_cast<Pd*>(handle);
    Context::of(handle).destroy<ipc::DeallocPd>(pd->handle);
    if (pd->thread_domain != nullptr) pd->thread_domain->users--;
    Context::of(handle).forget(pd);
  });
}
