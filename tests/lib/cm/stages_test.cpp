// Each call at each stage of an id's life, against what Linux answers.
#include <iterator>
#include <map>
#include <sstream>

#include "tests/lib/cm/ends.h"
#include "tests/support/programs.h"

namespace roced::test {
namespace {

using Words = std::vector<std::string>;
using Table = std::map<std::string, Words>;

// From lines of "NAME: WORD...".
Table parse(std::istream&& text) {
  Table table;
  for (std::string line; std::getline(text, line);) {
    const size_t colon = line.rfind(": ");
    REQUIRE(colon != std::string::npos);
    std::istringstream words(line.substr(colon + 1));
    table[line.substr(0, colon)] = {std::istream_iterator<std::string>(words), {}};
  }
  return table;
}

// docs/connections.md lists these.
void apply_known_differences(Table& table) {
  const Words stages = table.at("stages");
  const auto change = [&](const std::string& call, const Words& at, const std::string& answer) {
    for (const std::string& stage : at) table.at(call).at(std::ranges::find(stages, stage) - stages.begin()) = answer;
  };
  for (auto& [call, answers] : table) std::ranges::replace(answers, std::string("crash"), std::string("EINVAL"));
  change("UD establish", {"requested"}, "EINVAL");
  change("RC long_ack_timeout", {"idle", "bound_to_any", "bound", "address_resolved"}, "EINVAL");
  for (const char* call : {"RC attributes_init", "RC attributes_rtr", "RC attributes_rts", "RC create_qp"}) {
    change(call, {"rejecting", "disconnecting", "disconnected", "time_wait"}, "ok");
  }
  for (const char* call : {"RC attributes_init", "RC create_qp"}) change(call, {"rejected"}, "ok");
}

TEST_CASE_METHOD(ProgramsFixture, "each call at each stage is answered as on Linux") {
  Table expected = parse(std::ifstream(ROCED_SOURCE_DIR "/tests/data/linux-cm-stages.txt"));
  apply_known_differences(expected);
  const Table answered =
      parse(std::istringstream(succeed(kUnderRoce + ROCED_BUILD_DIR "/tests/lib/cm/cm-stages " + kFirstAddress)));
  REQUIRE(answered.size() == expected.size());
  for (const auto& [call, answers] : expected) {
    INFO(call);
    CHECK(answered.at(call) == answers);
  }
}

}  // namespace
}  // namespace roced::test
