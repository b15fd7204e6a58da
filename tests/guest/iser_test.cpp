// A kernel consumer as the peer: Linux's iSER initiator, over Soft-RoCE, uses a disk that tgt serves over Roced.
#include "tests/guest/lab.h"

namespace roced::test {
namespace {

const std::string kIser = ROCED_SOURCE_DIR "/tests/guest/iser";

TEST_CASE("Linux's iSER initiator reads and writes a disk, with frames lost and reordered") {
  Lab* lab = Lab::get();
  if (lab == nullptr) return;
  static const Output fetched = shell(kIser + " fetch");
  if (fetched.status != 0) return skip("tgt and open-iscsi could not be fetched: " + fetched.text);
  lab->use_driver("af_xdp");
  Host& host = lab->host;
  Guest& guest = *lab->guest;
  const TemporaryDirectory directory;
  const std::string disk = directory / "disk";
  host.run("head -c 4M /dev/urandom >" + disk);
  const Job target = host.start(kOverRoced + kIser + " serve " + directory / "");
  eventually([&] { return target.done() || target.text().find("serving\n") != std::string::npos; });
  REQUIRE_THAT(target.text(), Catch::Contains("serving\n"));
  guest.run("ISER_CACHE=" + fetched.text.substr(0, fetched.text.find('\n')) + " " + kIser + " login 192.0.2.1");

  const auto count = [&](const std::string& name) { return host.daemon->count("/workers/0/" + name); };
  const uint64_t recoveries = count("recoveries"), reorders = count("injected_reorders");
  const auto loss = lab->drop("numgen random mod 100 0"), disorder = lab->reorder();
  const auto on_disk = [&] { return host.run("md5sum <" + disk); };
  // The target WRITEs what the initiator reads, and READs what it writes. The guest's page cache is kept out of it.
  const std::string read_back = "dd if=/dev/sda bs=256k iflag=direct status=none | md5sum";
  CHECK(guest.run(read_back) == on_disk());
  const std::string written = guest.run(R"(cd /var/tmp; head -c 4M /dev/urandom >data
    write() { dd if=data of=/dev/sda bs=$1 skip=$2 seek=$2 count=$3 oflag=direct status=none; }
    write 4k 0 64 & small=$!
    write 256k 1 7 & middling=$!
    write 1M 2 2; wait $small; wait $middling
    md5sum <data; rm data)");
  CHECK(written == on_disk());
  CHECK(guest.run(read_back) == written);
  CHECK(lab->bridge.rule_count("lost") > 0);
  CHECK(count("recoveries") > recoveries);
  CHECK(count("injected_reorders") > reorders);
  // The connection lasted. With the SCSI devices gone, nothing in the guest waits for the target when it ends.
  CHECK(guest.run("cat /sys/class/iscsi_session/*/state; for each in /sys/class/scsi_device/*/device/delete; do echo 1 "
                  ">$each; done") == "LOGGED_IN\n");
}

}  // namespace
}  // namespace roced::test
