// The speed of a port, over connections that have passed the self-test.
#pragma once

#include <nlohmann/json.hpp>

#include "tools/selftest/connection.h"

namespace roced::selftest {

// Runs each kind of traffic for `each`, on all the connections at once. The threads sleep until a batch of requests has
// completed, so they may share their cores with workers.
nlohmann::ordered_json measure(std::span<Connection* const> connections, std::chrono::duration<double> each);

// The same as Markdown tables, after the `facts` of the set-up.
void print_tables(const nlohmann::ordered_json& facts, const nlohmann::ordered_json& figures);

}  // namespace roced::selftest
