// Lists of the objects that the user may see. They throw ipc::Error.
#pragma once

#include "tools/observe/filter.h"

namespace roced::tools {

enum class Style { kTable, kDetails, kJson };

void list_clients(ipc::Connection& daemon, const Filter& filter, Style style);
void list_qps(ipc::Connection& daemon, const Filter& filter, Style style);
void list_cqs(ipc::Connection& daemon, const Filter& filter, Style style);
void list_cm_ids(ipc::Connection& daemon, const Filter& filter, Style style);

}  // namespace roced::tools
