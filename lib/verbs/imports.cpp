// Importing PDs and regions from another context of the family. ibv_import_device is with the other ways to open one.
#include "ipc/import_messages.h"
#include "lib/objects/domains.h"
#include "lib/objects/regions.h"

using namespace roced;
using namespace roced::lib;

ROCED_EXPORT ibv_pd* ibv_import_pd(ibv_context* context, uint32_t handle) {
  ROCED_FORWARD(context, ibv_import_pd, context, handle);
  ROCED_MAY_FAIL(ibv_import_pd, context, nullptr);
  return or_null([&]() -> ibv_pd* {
    auto pd = std::make_shared<Pd>();
    pd->context = context;
    pd->handle = Context::of(context).daemon().call(ipc::ImportPd{{}, handle}).value;
    return Context::of(context).keep(std::move(pd));
  });
}

// It cannot fail, so a PD that is still in use stays until its context is closed.
ROCED_EXPORT void ibv_unimport_pd(ibv_pd* pd) {
  ROCED_FORWARD(pd, ibv_unimport_pd, pd);
  errno_of([&] {
    Context::of(pd).destroy<ipc::DeallocPd>(pd->handle);
    Context::of(pd).forget(static_cast<Pd*>(pd));
  });
}

ROCED_EXPORT ibv_mr* ibv_import_mr(ibv_pd* pd, uint32_t handle) {
  ROCED_FORWARD(pd, ibv_import_mr, pd, handle);
  ROCED_MAY_FAIL(ibv_import_mr, pd, nullptr);
  return or_null([&]() -> ibv_mr* {
    const ipc::RegionImported imported = Context::of(pd).daemon().call(ipc::ImportRegion{{}, pd->handle, handle});
    auto region = std::make_shared<Mr>();
    region->length = imported.length;
    region->imported = true;
    return keep_region(pd, std::move(region), imported.key);
  });
}

// A region of the context's own stays, since the daemon goes on using its memory.
ROCED_EXPORT void ibv_unimport_mr(ibv_mr* handle) {
  ROCED_FORWARD(handle, ibv_unimport_mr, handle);
  if (auto* region = static_cast<Mr*>(handle); region->imported) Context::of(handle).forget(region);
}
