#include "tests/daemon/net/traffic.h"

namespace roced::test {
namespace {

using Catch::Contains;

TEST_CASE("the self-test passes a sound link, and names what is wrong with another") {
  if (!can_make_hosts()) return;
  Cable cable;
  for (Host* host : {&cable.one, &cable.two}) host->run("ip link set eth0 mtu 4200");
  cable.start(1, "udp", "--workers 2");
  cable.start(2, "udp", "--workers 3");
  const std::string program = kOverRoced + kSelfTest;
  const auto verdict = [&](const std::string& address, int status) {
    const Job server = cable.two.start(program);
    REQUIRE(eventually([&] { return server.text().starts_with("waiting"); }));
    const Output output = cable.one.start(program + " " + address).wait();
    CHECK(output.status == status);
    return output.text + server.wait().text;
  };
  CHECK_THAT(verdict("2001:db8::2", 0), Contains("PASS: roced0 carried frames of 4096 bytes both ways, on 24") &&
                                            Contains("worker 2 sent") && !Contains("sent 0 frames"));
  CHECK_THAT(cable.one.start(program + " 192.0.2.2 --port 1234").wait().text, Contains("nobody listens"));
  CHECK_THAT(cable.one.start(program + " 203.0.113.1").wait().text, Contains("the peer cannot be reached"));

  cable.one.run(R"(nft add table inet test; nft 'add chain inet test in { type filter hook input priority 0; }'
    nft add rule inet test in meta length '>' 2000 drop)");
  CHECK_THAT(verdict("192.0.2.2", 1),
             Contains("FAIL: connection 1 of 24: small frames pass, but those with 4096 bytes do not come back"));
}

}  // namespace
}  // namespace roced::test
