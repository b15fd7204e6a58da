#pragma once

#include <fstream>

#include "tests/support/daemon.h"

namespace roced::test {

// A folder that an ordinary user can work in, with a copy of the programs on its PATH.
class Workspace {
 public:
  Workspace() { REQUIRE(shell("chmod 777 " + path("") + " && mkdir -m 777 " + path("tmp")).status == 0); }

  // False, after skipping the test, if this machine forbids them to ordinary users.
  bool has_user_namespaces() const {
    if (run("unshare -Urn true").status == 0) return true;
    skip("user namespaces are not allowed");
    return false;
  }

  // False, after skipping the test, if the compiler is not installed.
  bool compile(const std::string& compiler, const std::string& name, const std::string& flags = "") const {
    if (shell("command -v " + compiler).status != 0) {
      skip(compiler + " is not installed");
      return false;
    }
    const Output output = shell(compiler + " -O1 -Wall -Werror " ROCED_SOURCE_DIR "/tests/tools/" + name + ".c -o " +
                                path(name) + " " + flags);
    INFO(output.text);
    REQUIRE(output.status == 0);
    return true;
  }

  // In a script, a failing command ends it, and `await TEST...` waits for up to a minute until the test passes.
  void write_script(const std::string& name, const std::string& text) const {
    std::ofstream(path(name)) << "#!/bin/bash\nset -eo pipefail\n"
                              << "await() { for _ in {1..3000}; do \"$@\" && return; sleep 0.02; done; exit 99; }\n"
                              << text << '\n';
    shell("chmod 755 " + path(name));
  }

  Output run(const std::string& script, bool as_root = false) const {
    write_script("outer", script);
    const bool drop = geteuid() == 0 && !as_root;
    return shell("cd " + path("") + " && env -i HOME=$PWD TMPDIR=$PWD/tmp PATH=" + programs() +
                 ":/usr/bin:/bin:/usr/sbin:/sbin " +
                 (drop ? "setpriv --reuid=65534 --regid=65534 --clear-groups " : "") + "./outer");
  }

  std::string succeed(const std::string& script, bool as_root = false) const {
    const Output output = run(script, as_root);
    INFO(script << "\n" << output.text);
    REQUIRE(output.status == 0);
    return output.text;
  }

  // Runs the script on node0, and requires that it succeed.
  std::string in_cluster(const std::string& flags, const std::string& script) const {
    write_script("inner", script);
    INFO(script);
    return succeed("roce cluster " + flags + " -- ./inner");
  }

  std::string path(const std::string& name) const { return directory_ / name; }

 private:
  // The build folder may be closed to other users.
  static std::string programs() {
    static const TemporaryDirectory copy;
    static const Output copied = shell("cd " ROCED_BUILD_DIR
                                       " && cp -P --parents tools/roce daemon/roced lib/*.so lib/*.so.1 lib/*/*.so "
                                       "lib/*/*.so.1 " +
                                       copy / "");
    REQUIRE(copied.text.empty());
    return copy / "tools:" + copy / "daemon";
  }

  TemporaryDirectory directory_;
};

}  // namespace roced::test
