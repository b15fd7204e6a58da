#include <fstream>

#include "ipc/support/units.h"
#include "tests/support/daemon.h"

namespace roced::test {
namespace {

using Catch::Contains;

// The file is called f.toml.
Output check_config(const std::string& text, const std::string& flags = "") {
  const TemporaryDirectory directory;
  std::ofstream(directory / "f.toml") << text;
  return shell("cd " + directory / "" + " && env -u ROCED_SOCKET " + kRoced + " --config f.toml --check-config " +
               flags);
}

std::string with_each(std::string text, const std::string& old, const std::string& replacement) {
  for (size_t at = 0; (at = text.find(old, at)) != std::string::npos; at += replacement.size()) {
    text.replace(at, old.size(), replacement);
  }
  return text;
}

const std::string kCleanFile = R"(version = 1
idle = "poll"  # it's "busy"
socket = "/tmp/a#b"
socket-mode = 0o640
strict-keys = true
max-ring-bytes = "2 MiB"

[[port]]
mtu = 4200
address = ["192.0.2.1/24", "2001:db8::1/64"]
shared-link = '/tmp/link'
)";
const std::string kCleanSettings = R"(# These settings are valid.
version = 1
idle = "poll"
strict-keys = true
socket = "/tmp/a#b"
socket-mode = "640"
max-ring-bytes = "2 MiB"

[[port]]
shared-link = "/tmp/link"
address = ["192.0.2.1/24", "2001:db8::1/64"]
mtu = "4200"
)";

TEST_CASE("a file reads the same however it was saved") {
  std::string wide = "\xFF\xFE";
  for (const char letter : with_each(kCleanFile, "\n", "\r\n")) wide += {letter, '\0'};
  for (const std::string& text :
       {kCleanFile, kCleanSettings, "\xEF\xBB\xBF" + kCleanFile, with_each(kCleanFile, "\n", "\r\n"),
        with_each(kCleanFile, "\n", "\r"), wide, with_each(kCleanFile, " = ", "="),
        with_each(kCleanFile, " = ", "\t=\u00A0"), with_each(kCleanFile, "\n", "  \n\n\t"),
        with_each(kCleanFile, "\"poll\"", "\" poll \""), with_each(kCleanFile, "0o640", "640"),
        kCleanFile + "# caf\xE9", kCleanFile.substr(0, kCleanFile.size() - 1)}) {
    INFO(text);
    CHECK(check_config(text).text == kCleanSettings);
  }
}

TEST_CASE("a fault in the file has its line and a suggestion") {
  struct Case {
    std::string text, place, suggestion;
  };
  const std::string link = "[[port]]\nshared-link = '/l'\n";
  for (const Case& bad :
       std::vector<Case>{{"\ncors = 0", "3: there is no key 'cors'", "did you mean 'cores'?"},
                         {"log_level = 'info'", "2: there is no key", "did you mean 'log-level'?"},
                         {"frobnicate = 1", "2: there is no key", "roced --help"},
                         {"[quota]\nmax-qps = 1", "2: there is no table 'quota'", "[[port]]"},
                         {"idle = 5", "2: idle cannot be a number", "idle = \"poll\""},
                         {"strict-keys = 'yes'", "2: strict-keys cannot be", "strict-keys = true"},
                         {"cores = [\n0,\ntrue]", "4: cores cannot be", "cores = \"0,2-3\""},
                         {"idle = poll", "2: this is not TOML", "idle = \"poll\""},
                         {"socket-mode = 0660", "2: this is not TOML", "socket-mode = \"660\""},
                         {"idle = 'poll'\r\nidle = 'poll'", "3: this is not TOML", "each key once"},
                         {"idle = 'pol'", "2: idle: 'pol'", "did you mean 'poll'?"},
                         {"cores = [0, 1023]", "2: cores: core 1023 is not available", "lscpu"},
                         {"socket-mode = 999", "2: socket-mode: '999'", "such as 660"},
                         {"only-descendants-of = 0", "2: only-descendants-of: '0'", "from 1"},
                         {"user = 'no such user'", "2: user: there is no user", "useradd"},
                         {"socket-group = 'no such group'", "2: socket-group: there is no group", "groupadd"},
                         {"max-qps = -1", "2: max-qps: '-1'", "such as 42"},
                         {"max-ring-bytes = 5", "2: max-ring-bytes: '5'", "from 1MiB"},
                         {"metrics = 70000", "2: metrics: '70000'", "9479"},
                         {"\ndcqcn-line-rate = '2M'", "3: dcqcn-least-rate is above dcqcn-line-rate", "lower"},
                         {"port-timeout = '1ms'", "2: port-timeout: '1ms'", "from 100ms"},
                         {"interface = 'eth0'", "2: interface describes a port", "after a [[port]]"},
                         {"[port]\ninterface = 'eth0'", "2: begin each port", "double brackets"},
                         {"[[port]]\nmtu = 1500", "2: a port needs exactly one", "interface"},
                         {link + "idle = 'poll'", "4: idle is for the whole daemon", "above the first [[port]]"},
                         {link + "[[port]]\ninterface = 'eth0'", "3: shared-link /l needs an address", "192.0.2.1/24"},
                         {link + "address = '192.0.2.1'", "4: address '192.0.2.1'", "192.0.2.1/24"}}) {
    const Output output = check_config("version = 1\n" + bad.text);
    INFO(bad.text);
    CHECK(output.status == 2);
    CHECK_THAT(output.text, Contains("f.toml:" + bad.place) && Contains(bad.suggestion));
    CHECK(std::ranges::count(output.text, '\n') == 1);
  }
}

TEST_CASE("a file with a key that no longer has any effect still opens") {
  for (const std::string value : {"'250ms'", "0", "'60s'"})
    CHECK(check_config("version = 1\ncopy-timeout = " + value + "\nidle = 'poll'\n").status == 0);
}

TEST_CASE("a file must be text of a known version, and all its unknown keys are named") {
  CHECK_THAT(check_config("").text, Contains("f.toml:1:") && Contains("version = 1"));
  CHECK(check_config("version = 2\nnew-key = 1").text ==
        "roced: f.toml:1: this roced cannot read version 2; upgrade it, or write the file for version = 1\n");
  CHECK_THAT(check_config("version = 1\nzz = 1\naa = 1").text, Contains("'zz'") && Contains("\nf.toml:3:"));
  CHECK_THAT(check_config(std::string("v\0e\0", 4)).text, Contains("save it as UTF-8"));
  CHECK_THAT(shell(kRoced + " --config /no/such/file").text, Contains("cannot read '/no/such/file'"));
  CHECK_THAT(shell(kRoced + " --check-config /tmp").text, Contains("Is a directory"));
  CHECK_THAT(shell(kRoced + " --check-config /dev/zero").text, Contains("larger than 1 MiB"));
  CHECK_THAT(shell(kRoced + " --sokcet x").text, Contains("did you mean --socket?"));
}

TEST_CASE("a damaged file is read or refused, and never crashes the daemon") {
  Random random;
  const std::string marks = "\"'[]{}=#.,\\\n\r\xFF\xC2 0x-";
  for (int round = 0; round < 25; round++) {
    std::string text = kCleanFile;
    for (int change = 0; change < 2; change++) random.pick(text) = random.pick(marks);
    const int status = check_config(text).status;
    INFO(text);
    CHECK((status == 0 || status == 2));
  }
}

TEST_CASE("flags win over the file") {
  const std::string text = check_config(kCleanFile, "--idle sleep --strict-keys=false --interface eth7").text;
  CHECK_THAT(text, Contains("idle = \"sleep\"") && Contains("strict-keys = false") && Contains("\"640\"") &&
                       Contains("interface = \"eth7\"") && !Contains("shared-link"));
  CHECK(check_config("version = 1\ncores = 1023", "--cores 0").status == 0);

  const TemporaryDirectory directory;
  std::ofstream(directory / "f.toml") << kCleanFile.substr(0, kCleanFile.find("[[port]]"));
  const Daemon daemon("--idle sleep --config " + directory / "f.toml");
  CHECK_THAT(daemon.roce("status --json").text, Contains("\"idle\": \"sleep\"") && Contains("\"strict_keys\": true"));
  CHECK(shell("stat -c %a " + daemon.socket()).text == "640\n");
}

TEST_CASE("sizes and times take units") {
  CHECK(ipc::parse_bytes("4096") == 4096);
  CHECK(ipc::parse_bytes("0x1000") == 4096);
  CHECK(ipc::parse_bytes("64K") == 65536);
  CHECK(ipc::parse_bytes("1.5  GiB") == 1'610'612'736);
  CHECK(ipc::parse_bytes("10MB") == 10'000'000);
  CHECK(ipc::parse_nanoseconds("2min") == 120'000'000'000);
  CHECK(ipc::parse_nanoseconds("55 µs") == 55'000);
  for (const char* bad : {"", "-1", "1Gb", "1,000", "nan", "inf", "1e30", "MiB"}) CHECK_THROWS(ipc::parse_bytes(bad));
}

}  // namespace
}  // namespace roced::test
