#include "tools/fault.h"

#include <fmt/format.h>

#include <random>

#include "ipc/connection.h"
#include "ipc/support/units.h"
#include "tools/faults/rule_commands.h"
#include "tools/parsed_option.h"

namespace roced::tools {
namespace {

struct FaultArguments : FaultChoice {
  std::string device, state, qpn;
};

// Fills in the device, and sends the request.
template <class Request>
void call_for_device(const std::string& socket, const std::string& device, Request request) {
  ipc::Connection daemon(socket);
  request.device = daemon.device_named(device);
  daemon.call(request);
}

}  // namespace

bool FaultChoice::settle_seed() {
  faults.seed = seed.value_or(std::random_device()());
  return !seed;
}

void add_fault_options(CLI::App& command, FaultChoice& choice) {
  ipc::Faults& faults = choice.faults;
  add_parsed(command, "--drop", "P", faults.drop, ipc::parse_probability,
             "Lose this share of frames, as in 0.01 or 1%");
  add_parsed(command, "--duplicate", "P", faults.duplicate, ipc::parse_probability, "Send this share twice");
  add_parsed(command, "--reorder", "P", faults.reorder, ipc::parse_probability, "Hold this share back by 50 us");
  add_parsed(command, "--corrupt", "P", faults.corrupt, ipc::parse_probability, "Flip one bit in this share");
  add_parsed(command, "--ecn", "P", faults.ecn, ipc::parse_probability, "Mark this share as having met congestion");
  add_parsed(command, "--delay", "TIME", faults.delay_ns, ipc::parse_nanoseconds,
             "Delay every frame, as in 200us or 5ms");
  add_parsed(command, "--rate", "BITS", faults.bits_per_second, ipc::parse_bit_rate,
             "Limit the rate, as in 100M or 10Gbit");
  add_parsed(command, "--seed", "N", choice.seed, ipc::parse_number, "Repeat the choices of an earlier run");
}

CLI::App* add_fault_commands(CLI::App& app, const std::string& socket) {
  const auto arguments = std::make_shared<FaultArguments>();
  CLI::App* fault =
      app.add_subcommand("fault", "Inject faults, to test a program's error handling")->require_subcommand(1);
  const auto add = [&](const char* name, const char* help) {
    CLI::App* command = fault->add_subcommand(name, help);
    command->add_option("DEVICE", arguments->device, "As in roced0")->required();
    return command;
  };

  add_rule_commands(*fault, socket);
  CLI::App* set = add("set", "Impair the frames that a device sends, in place of any earlier setting");
  add_fault_options(*set, *arguments);
  set->callback([arguments, &socket] {
    if (!arguments->faults.any()) throw CLI::ValidationError("name a fault, as in: roce fault set roced0 --drop 1%");
    const bool random = arguments->settle_seed();
    call_for_device(socket, arguments->device, ipc::SetFaults{{}, 0, arguments->faults});
    if (random) fmt::print("seed {}\n", arguments->faults.seed);
  });

  CLI::App* link = add("link", "Take a device's link down or up, with port events");
  link->add_option("STATE", arguments->state)->required()->check(CLI::IsMember({"down", "up"}));
  link->callback([arguments, &socket] {
    call_for_device(socket, arguments->device, ipc::SetLink{{}, 0, arguments->state == "up" ? 1U : 0U});
  });

  CLI::App* qp = add("qp", "Take a QP to the error state, with IBV_EVENT_QP_FATAL");
  qp->add_option("QPN", arguments->qpn, "As in 0x1a2b3c")->required();
  qp->callback([arguments, &socket] {
    const uint64_t qpn = ipc::parse_number(arguments->qpn);
    if (qpn > 0xFFFFFF) throw CLI::ValidationError("a QP number has 24 bits");
    call_for_device(socket, arguments->device, ipc::FailQp{{}, 0, static_cast<uint32_t>(qpn)});
  });
  return fault;
}

}  // namespace roced::tools
