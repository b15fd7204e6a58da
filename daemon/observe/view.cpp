#include "daemon/observe/view.h"

namespace roced::observe {

bool View::selects(const control::Client& client, const ipc::Selection& selection) const {
  return shows(client) &&
         (selection.pid == ipc::Selection::kAny || selection.pid == static_cast<uint32_t>(client.peer.pid));
}

bool View::selects_context(const control::Client& client, const ipc::Selection& selection) const {
  return client.context && selects(client, selection) &&
         (selection.device == ipc::Selection::kAny || selection.device == client.context->device.number);
}

ResourceUsage resource_usage_of(const control::Client& client) {
  if (!client.context) return {};
  const control::DeviceContext& context = *client.context;
  return {context.pds.all().size(),         context.keys.holdings().size(), context.cqs.cqs().all().size(),
          context.srqs.srqs().all().size(), context.qps.qps().all().size(), context.queue_bytes.used()};
}

}  // namespace roced::observe
