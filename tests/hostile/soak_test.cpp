// Checked traffic under injected faults, while clients are killed and new daemons take over. scripts/soak runs it for
// longer.
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "ipc/connection.h"
#include "tests/hostile/bystander.h"
#include "tests/hostile/shared.h"
#include "tests/hostile/soak_client.h"
#include "tests/support/verbs.h"

namespace roced::test {
namespace {

using namespace std::chrono_literals;

// Seats 2n and 2n + 1 are peers. The first two clients are never killed.
constexpr size_t kSeats = 8, kSpared = 2;
using Seats = std::array<Seat, kSeats>;

uint64_t setting_or(const char* name, uint64_t usual) {
  const char* text = getenv(name);
  return text != nullptr ? std::stoull(text) : usual;
}

// A line of /proc/PID/status.
int64_t status_of(const Daemon& daemon, const std::string& field) {
  std::ifstream status("/proc/" + std::to_string(daemon.pid()) + "/status");
  for (std::string word; status >> word;) {
    if (int64_t number = 0; word == field + ":" && status >> number) return number;
  }
  throw std::runtime_error("the daemon has gone");
}

// The control thread and each worker keep a history of keys. It has a fixed size, but a page of it becomes resident
// only when some key's index falls there. Left to the crowd, that would go on for the whole soak, and look like a leak.
void fill_histories(const Daemon& daemon) {
  Link link(daemon);
  Qp &a = link.initiator.add_qp(), &b = link.target.add_qp();  // they go to the other worker
  connect(a, b);
  for (int i = 0; i < 4000; i++) {
    for (const Qp* qp : {&link.b, &b}) {
      ibv_mw* window = link.target.window(IBV_MW_TYPE_2);
      REQUIRE(qp->bind(window, over(link.remote, 0, 64)) == kOk);
      REQUIRE(ibv_dealloc_mw(window) == 0);
    }
  }
}

class Crowd {
 public:
  Crowd(Daemon& daemon, Random& random) : daemon_(daemon), operator_(daemon.socket()), random_(random) {
    for (size_t seat = 0; seat < kSeats; seat++) start(seat);
  }

  // A new daemon takes over about once in `kills_between` kills, unless that is 0.
  void run(std::chrono::seconds duration, uint64_t least_kills, uint64_t kills_between = 0) {
    const auto end = std::chrono::steady_clock::now() + duration;
    while (std::chrono::steady_clock::now() < end || kills < least_kills) {
      if (kills % 16 == 0) change_faults();
      std::this_thread::sleep_for(1ms * random_.below(duration < 1min ? 100 : 400));
      if (kills_between != 0 && kills >= (take_overs + 1) * kills_between) take_over(1 + random_.below(3));
      const size_t seat = kSpared + random_.below(kSeats - kSpared);
      restart(seat);
      if (!random_.one_in(4)) continue;
      std::this_thread::sleep_for(1us * random_.below(20'000));  // while it is setting up
      restart(seat);
    }
    if (kills_between != 0) take_over(2);
    // Nobody has hung.
    for (const Seat& seat : *seats) {
      const uint64_t so_far = seat.operations;
      for (int waits = 0; waits < 30'000 && seat.operations == so_far; waits++) usleep(1000);
      CHECK(seat.operations > so_far);
    }
    for (size_t seat = 0; seat < kSeats; seat++) end_client(seat);
    for (const uint32_t device : {0, 1}) operator_.call(ipc::SetFaults{{}, device, {}});
  }

  uint64_t total(std::atomic<uint64_t> Seat::*count) const {
    uint64_t sum = 0;
    for (const Seat& seat : *seats) sum += seat.*count;
    return sum;
  }

  const Shared<Seats> seats;
  uint64_t kills = 0, take_overs = 0;

 private:
  void take_over(uint64_t workers) {
    const Output next = daemon_.take_over("--workers " + std::to_string(workers));
    INFO(next.text);
    REQUIRE(next.status == 0);
    take_overs++;
  }

  void start(size_t seat) {
    clients_[seat].emplace([this, seat, seed = random_.bits()] {
      alarm(0);
      operator_.abandon();
      if (seed % 2 == 0) become_ordinary_user();
      prctl(PR_SET_PDEATHSIG, SIGKILL);  // which a change of user clears
      run_soak_client(seat % 2, (*seats)[seat], (*seats)[seat ^ 1], seed);
      return false;
    });
  }

  // A client is stopped first, so that its seat can be marked empty before its peer's requests fail.
  void end_client(size_t seat) {
    const pid_t pid = clients_[seat]->pid();
    siginfo_t fate{};
    // More than once, since a shell's job control may continue it.
    while (kill(pid, SIGSTOP) == 0 && waitid(P_PID, pid, &fate, WSTOPPED | WEXITED | WNOWAIT | WNOHANG) == 0 &&
           fate.si_pid == 0) {
      usleep(100);
    }
    if (fate.si_code != CLD_STOPPED) FAIL_CHECK("a client ended by itself, with " << fate.si_status);
    (*seats)[seat].session = 0;
    clients_[seat].reset();
  }

  void restart(size_t seat) {
    end_client(seat);
    kills++;
    start(seat);
  }

  void change_faults() {
    const auto chance = [&](double most) { return most * static_cast<double>(1 + random_.below(100)) / 100; };
    for (const uint32_t device : {0, 1}) {
      operator_.call(ipc::SetFaults{{},
                                    device,
                                    {chance(0.01), chance(0.02), chance(0.02), chance(0.005), chance(0.002),
                                     random_.one_in(4) ? random_.below(500'000) : 0, 0, random_.bits()}});
    }
  }

  Daemon& daemon_;
  ipc::Connection operator_;
  Random& random_;
  std::array<std::optional<Child>, kSeats> clients_;
};

TEST_CASE("soak", "[soak]") {
  const std::chrono::seconds duration(setting_or("ROCED_SOAK_SECONDS", 4));
  const std::optional<std::string> cores = need_two_cores();
  if (!cores) return;
  Random random;
  // The daemon of this program's own build tree, wherever that has been copied to.
  Daemon daemon(*cores, std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../../daemon/roced");
  const auto before = resource_usage_of(daemon);
  const int64_t threads = status_of(daemon, "Threads"), cold = status_of(daemon, "VmRSS");
  const auto has_settled = [&] {
    return resource_usage_of(daemon) == before && status_of(daemon, "Threads") == threads;
  };

  const auto sound = [](const Crowd& crowd) { return crowd.total(&Seat::wrong) + crowd.total(&Seat::failed) == 0; };
  {
    Crowd taken_over(daemon, random);
    taken_over.run(duration / 2, 10, 8);
    fmt::print("soak: {} take-overs, {} requests, {} MiB checked\n", taken_over.take_overs,
               taken_over.total(&Seat::operations), taken_over.total(&Seat::bytes_checked) >> 20);
    CHECK(sound(taken_over));
    for (size_t seat = 0; seat < kSpared; seat++) CHECK((*taken_over.seats)[seat].sessions == 1);
  }
  // A take-over would hide a leak, so the rest has none. The daemon's pools and tables have a fixed size, but become
  // resident as they are first used.
  fill_histories(daemon);
  {
    Crowd warm_up(daemon, random);
    warm_up.run(std::clamp(duration / 40, 1s, 30s), 10);
    CHECK(sound(warm_up));
  }
  CHECK(eventually(has_settled));
  const int64_t warm = status_of(daemon, "VmRSS"), warm_private = status_of(daemon, "RssAnon");

  std::optional<Crowd> crowd(std::in_place, daemon, random);
  crowd->run(duration, duration.count() * 1000 / 1200);
  fmt::print("soak: {} s, {} kills, {} sessions, {} requests, {} MiB checked, {} wrong, {} failed\n", duration.count(),
             crowd->kills, crowd->total(&Seat::sessions), crowd->total(&Seat::operations),
             crowd->total(&Seat::bytes_checked) >> 20, crowd->total(&Seat::wrong), crowd->total(&Seat::failed));
  CHECK(sound(*crowd));
  for (size_t seat = 0; seat < kSpared; seat++) CHECK((*crowd->seats)[seat].sessions == 1);
  crowd.reset();

  eventually(has_settled);
  CHECK(resource_usage_of(daemon) == before);
  CHECK(status_of(daemon, "Threads") == threads);
  const int64_t end_private = status_of(daemon, "RssAnon");
  fmt::print(
      "soak: resident KiB {} at the start, {} when warm, {} at the end; private KiB {} when warm, {} at the end\n",
      cold, warm, status_of(daemon, "VmRSS"), warm_private, end_private);
  // What is not private is code, the pool of frames, and clients' memory. The allowance is for the rules' records of
  // the last 4,096 processes, which take 0.6 MiB, and for freed heap that malloc keeps.
  CHECK(end_private <= warm_private + 4096);
  CHECK(shell("grep -o 'memfd:roced-[a-z]*' /proc/" + std::to_string(daemon.pid()) + "/maps").text ==
        "memfd:roced-rules\n");
  for (const std::string fault : {"drops", "duplicates", "reorders", "corruptions"}) {
    const uint64_t count = daemon.count("/workers/0/injected_" + fault) + daemon.count("/workers/1/injected_" + fault);
    fmt::print("soak: {} injected {}\n", count, fault);
    CHECK(count > 0);
  }
  CHECK(daemon.stop(SIGTERM) == 0);
}

}  // namespace
}  // namespace roced::test
