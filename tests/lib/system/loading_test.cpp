// Each way that a program can load libibverbs leads to our devices, and leaves the program its own rdma-core.
#include <fmt/format.h>

#include "tests/lib/system/conda.h"
#include "tests/support/mock_device.h"

namespace roced::test {
namespace {

using Catch::Contains;

const std::string kSource = ROCED_SOURCE_DIR "/tests/lib/system/opens_device.c";
const std::string kOpensDevice = ROCED_BUILD_DIR "/tests/lib/system/opens-device";
const std::string kPython = "/usr/bin/python3 -c 'import ctypes, os; ";

TEST_CASE_METHOD(CondaFixture, "a program reaches the device beside its own libibverbs, however it finds that") {
  if (!has_conda()) return;
  const TemporaryDirectory directory;
  const std::string folder = conda + "/lib", plugin = directory / "plugin.so";
  const std::string compile =
      "cc " + kSource + " -I" + conda + "/include -L" + folder + " -libverbs -Wl,-rpath," + folder;
  succeed(compile + " -Wl,--disable-new-dtags -o " + directory / "rpath");
  succeed(compile + " -Wl,--enable-new-dtags -o " + directory / "runpath");
  succeed(compile + " -shared -fPIC -o " + plugin);
  succeed(compile + " -shared -fPIC -fno-plt -Wl,-z,now,-z,relro -o " + directory / "sealed.so");
  const auto through_dlopen = [](const std::string& file, const std::string& mode) {
    return kPython + "exit(ctypes.CDLL(\"" + file + "\", " + mode + ").open_device())'";
  };
  const std::string launcher = "env -u LD_LIBRARY_PATH " + kUnderRoce;  // the path that Meson sets would beat RUNPATH
  const std::string by_path = "env LD_LIBRARY_PATH=" + folder + " " + kOpensDevice;
  for (const std::string& command :
       {directory / "rpath", directory / "runpath", by_path, through_dlopen(plugin, "os.RTLD_LOCAL"),
        through_dlopen(plugin, "os.RTLD_DEEPBIND"), through_dlopen(directory / "sealed.so", "os.RTLD_DEEPBIND")}) {
    INFO(command);
    const std::string text = succeed(launcher + command);
    CHECK_THAT(text, Contains("used roced0") && Contains(folder + "/libibverbs.so.1."));
    CHECK_THAT(text, !Contains("-linux-gnu/libibverbs") && !Contains("libstdc++"));
  }
}

TEST_CASE_METHOD(CondaFixture, "dlsym finds our verbs in a library opened by name, by path, or as a wheel renames it") {
  if (!has_conda()) return;
  const TemporaryDirectory directory;
  const std::string renamed = directory / "libibverbs-0a1b2c3d.so.1.14";
  succeed("cp -L " ROCED_BUILD_DIR "/lib/libibverbs-system.so " + renamed);
  for (const std::string& library :
       std::vector<std::string>{"libibverbs.so", "libibverbs.so.1", renamed, conda + "/lib/libibverbs.so.1"}) {
    INFO(library);
    CHECK(call_verb(library, "ibv_destroy_qp", "ibv_qp") == "answered\n");
    succeed(fmt::format("{}{}exit(ctypes.CDLL(\"{}\").roced_free(None))'", kUnderRoce, kPython, library));
  }
}

TEST_CASE_METHOD(CondaFixture, "a program's own provider serves a real device") {
  if (!has_conda()) return;
  const MockDevice mock;
  if (!mock.works()) return;
  daemon().use();
  CHECK_THAT(mock.run(kUnderRoce + "env LD_LIBRARY_PATH=" + conda + "/lib " + kOpensDevice),
             Contains("listed rxe7") && Contains("used roced0") && Contains(conda + "/lib/libibverbs/librxe") &&
                 !Contains("rdmav34"));
}

TEST_CASE_METHOD(ProgramsFixture, "real devices can be hidden from a command") {
  const MockDevice mock;
  if (!mock.works()) return;
  CHECK_THAT(mock.run(kUnderRoce + kOpensDevice), Contains("listed rxe7"));
  CHECK_THAT(mock.run(ROCED_BUILD_DIR "/tools/roce run --hide-real-devices -- " + kOpensDevice),
             Contains("used roced0") && !Contains("rxe7"));
}

TEST_CASE_METHOD(ProgramsFixture, "the loader still sees who calls dlopen and dlsym") {
  const TemporaryDirectory directory;
  // The library finds its neighbour by its own DT_RUNPATH. RTLD_NEXT from there skips the program's own definition.
  std::ofstream(directory / "caller.c") << R"(
    #include <dlfcn.h>
    int answer(void) { return 1; }
    int ask(void) {
      if (!dlopen("libneighbour.so", RTLD_NOW | RTLD_GLOBAL) || dlsym(RTLD_DEFAULT, "nothing") || !dlerror()) return 9;
      return ((int (*)(void))dlsym(RTLD_NEXT, "answer"))();
    })";
  succeed("cd " + directory / "" + " && mkdir own && echo 'int answer(void) { return 42; }' >neighbour.c" +
          " && cc -shared -fPIC neighbour.c -o own/libneighbour.so" +
          " && cc -shared -fPIC caller.c -o own/libcaller.so -Wl,--enable-new-dtags,-rpath,'$ORIGIN'" +
          " && echo 'int ask(void); int main(void) { return ask(); }' | cc -x c - -x none $PWD/own/libcaller.so");
  CHECK(shell(kUnderRoce + directory / "a.out").status == 42);
}

TEST_CASE_METHOD(ProgramsFixture, "a program links with pkg-config and -lrdmacm, and runs with or without its rpath") {
  const TemporaryDirectory directory;
  std::ofstream(directory / "both.c") << R"(
    #include <rdma/rdma_cma.h>
    #include <roced/verbs.h>
    int main(void) { return roced_free(roced_alloc(1)) != 0 || rdma_get_devices(NULL) == NULL; })";
  const std::string compile = "cd " + directory / "" +
                              " && export PKG_CONFIG_PATH=" ROCED_BUILD_DIR
                              "/lib && cc both.c $(pkg-config --cflags roced) ";
  succeed(compile + "$(pkg-config --libs roced) -lrdmacm && ./a.out && " + kUnderRoce + "./a.out");
  succeed(compile + "$(pkg-config --libs-only-L roced) -libverbs -lrdmacm && " + kUnderRoce + "env ./a.out");
}

TEST_CASE_METHOD(ProgramsFixture, "roce run says when a program cannot be reached, and runs it all the same") {
  const TemporaryDirectory directory;
  const auto said = [&](const std::string& program) { return daemon().roce("run -- " + program).text; };
  succeed("cd " + directory / "" + " && echo 'int main(void) { return 5; }' | cc -x c -static - -o static && cc " +
          kSource + " -l:libibverbs.a -lnl-route-3 -lnl-3 -o contains");
  CHECK_THAT(said(directory / "static"), Contains("is statically linked, so it will not see Roced's devices"));
  CHECK(daemon().roce("run -- " + directory / "static").status == 5);
  CHECK_THAT(said(directory / "contains"), Contains("has libibverbs linked into it"));
  CHECK(said("true").empty());
  CHECK_THAT(said(kRoce + " --version"), !Contains("will not see"));
  CHECK_THAT(said("$(readelf -l /bin/true | grep -Po 'interpreter: \\K[^]]*') " + kOpensDevice),
             Contains("used roced0") && !Contains("will not see"));
  // Cut short at each of its headers.
  for (const char* size : {"3", "70", "2000"}) {
    succeed(std::string("head -c ") + size + " /bin/true >" + directory / "cut" + " && chmod +x " + directory / "cut");
    CHECK(daemon().roce("run -- true " + directory / "cut").status == 0);
  }
  if (geteuid() != 0) return skip("a set-user-id program of another user needs root");
  succeed("install -o " + std::to_string(kNobody) + " -m 4755 /bin/true " + directory / "setuid");
  CHECK_THAT(said(directory / "setuid"), Contains("is set-user-id"));
}

}  // namespace
}  // namespace roced::test
