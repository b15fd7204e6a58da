// Hears the checkers of a run's processes, and fills in its report.
#pragma once

#include <deque>

#include "ipc/socket.h"
#include "tools/check/report.h"

namespace roced::tools::check {

class Collector {
 public:
  // Throws ipc::Error.
  Collector(const std::string& socket, Report& report);

  std::vector<int> fds() const;
  // Takes what has been sent so far.
  void collect();
  // Objects that are left count as never destroyed.
  void finish();

 private:
  // It is named only if it is shown.
  struct Stack {
    const Frames& frames();

    std::shared_ptr<Symbols> symbols;
    std::vector<uintptr_t> addresses;
    std::optional<Frames> named = std::nullopt;
  };
  using SharedStack = std::shared_ptr<Stack>;
  struct Object {
    auto operator<=>(const Object&) const = default;  // NOLINT(modernize-use-nullptr): it sees the 0 of a comparison

    std::string kind;
    SharedStack made_by;
  };
  struct Checker {
    SharedStack stack(ipc::check::StackNumber number) const { return number == 0 ? nullptr : stacks.at(number - 1); }

    ipc::Fd socket;
    Process process = {};
    std::shared_ptr<Symbols> symbols = std::make_shared<Symbols>("");
    std::vector<SharedStack> stacks = {};
    std::map<uint64_t, Object> objects = {};
    std::map<std::tuple<ipc::check::Kind, SharedStack, SharedStack>, uint64_t*> counts = {};  // in the report
  };
  struct Region {
    uint64_t base, length;
    SharedStack made_by;
  };
  struct Claim {
    Checker* checker;
    ipc::check::Finding facts;
    std::vector<std::string> strings;
  };

  void hear_all();
  void hear(Checker& checker, const ipc::Message& message);
  void add_object(Checker& checker, const ipc::check::Made& made, const std::string& kind);
  void judge(const Claim& claim);
  void close(Checker& checker);

  Report& report_;
  ipc::Fd listener_;
  std::list<Checker> checkers_;
  std::map<Object, uint64_t> leaks_;
  // The latest, by lkey. They stay after they are gone, since a peer's message may be heard after that.
  std::map<uint32_t, Region> regions_;
  std::deque<uint32_t> lkeys_;
  std::vector<Claim> about_lkeys_;
};

}  // namespace roced::tools::check
