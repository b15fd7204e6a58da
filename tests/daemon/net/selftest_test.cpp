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

TEST_CASE("the self-test measures a port that DPDK drives, with small and with large frames") {
  if (!can_make_hosts()) return;
  const auto [link_mtu, roce_mtu] = GENERATE(table<std::string, std::string>({{"1500", "1024"}, {"4200", "4096"}}));
  Cable cable;
  cable.start("vhost", "--mtu " + link_mtu);
  REQUIRE(cable.one.daemon->logs("roced0 is up"));
  const Job server = cable.one.start(kOverRoced + kSelfTest);
  REQUIRE(eventually([&] { return server.text().starts_with("waiting"); }));
  const std::string text = cable.two.run(kOverRoced + kSelfTest + " --measure --seconds 0.02 " + cable.address(1));
  CHECK_THAT(text, Contains("| RoCE MTU | " + roce_mtu + " |") && Contains("| Driver | net_virtio_user |") &&
                       Contains("PASS"));
  for (const char* row : {"WRITE, 64 KiB", "READ, 64 KiB", "WRITE, 8 B", "READ, 8 B", "Round trip of a READ"}) {
    const std::string start = std::string("| ") + row + " | ";
    REQUIRE_THAT(text, Contains(start));
    CHECK(std::stod(text.substr(text.find(start) + start.size())) > 0);
  }
  // Three batches of 32 are posted however short the time is.
  CHECK(cable.one.daemon->count("/workers/0/frames_received") > 3 * 32 * 65536 / std::stoul(roce_mtu));
  CHECK(server.wait().status == 0);
}

}  // namespace
}  // namespace roced::test
