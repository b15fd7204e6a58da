#include "tools/check/collector.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <sstream>

#include "ipc/support/printable.h"

namespace roced::tools::check {
namespace {

namespace messages = ipc::check;

// Each of these throws std::out_of_range if the message is too short.
template <class Body>
Body front_of(const ipc::Message& message) {
  Body body;
  if (message.body.copy(reinterpret_cast<char*>(&body), sizeof body) != sizeof body) throw std::out_of_range("body");
  return body;
}

std::vector<std::string> strings_in(const ipc::Message& message, size_t offset) {
  std::istringstream stream(message.body.substr(offset));
  std::vector<std::string> strings;
  for (std::string text; std::getline(stream, text, '\0');) strings.push_back(ipc::printable(text));
  return strings;
}

std::string contents_of(const ipc::Fd& file) {
  std::string text(std::clamp<off_t>(lseek(file.get(), 0, SEEK_END), 0, 16 << 20), '\0');
  text.resize(std::max<ssize_t>(pread(file.get(), text.data(), text.size(), 0), 0));
  return text;
}

// It keeps these for as long as the process lives, so that is no leak of the program's.
bool is_kept_by_librdmacm(const std::string& kind, const Frames& frames) {
  return (kind == "context" || kind == "PD") && !frames.empty() &&
         frames.front().module.find("/librdmacm.so") != std::string::npos;
}

}  // namespace

const Frames& Collector::Stack::frames() {
  if (!named) named = symbols->name(addresses);
  return *named;
}

Collector::Collector(const std::string& socket, Report& report)
    : report_(report),
      listener_(ipc::Fd::checked(::socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "socket")) {
  const sockaddr_un address = ipc::socket_address(socket);
  if (bind(listener_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      chmod(socket.c_str(), 0666) != 0 || listen(listener_.get(), SOMAXCONN) != 0) {
    ipc::throw_errno("cannot listen at " + socket);
  }
}

std::vector<int> Collector::fds() const {
  std::vector<int> all{listener_.get()};
  for (const Checker& checker : checkers_) all.push_back(checker.socket.get());
  return all;
}

// A region was announced before any peer could have its lkey, so after one more round it is known.
void Collector::collect() {
  hear_all();
  while (!about_lkeys_.empty()) {
    const std::vector<Claim> claims = std::exchange(about_lkeys_, {});
    hear_all();
    for (const Claim& claim : claims) judge(claim);
  }
  checkers_.remove_if([](const Checker& checker) { return !checker.socket; });
}

void Collector::hear_all() {
  constexpr int kMostAtOnce = 4096;  // more than a socket holds
  while (ipc::Fd socket{accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK)})
    checkers_.push_back({std::move(socket)});
  if (errno == EMFILE) ipc::throw_errno("cannot hear another process (see `ulimit -n`)");
  for (Checker& checker : checkers_) {
    for (int count = 0; count < kMostAtOnce && checker.socket; count++) {
      const std::optional<ipc::Message> message = ipc::receive_message(checker.socket.get());
      if (!message && errno == EAGAIN) break;
      try {
        message ? hear(checker, *message) : close(checker);
      } catch (const std::out_of_range&) {
        report_.add_remark(checker.process, "it sent a malformed message, and is no longer heard");
        close(checker);
      }
    }
  }
}

void Collector::hear(Checker& checker, const ipc::Message& message) {
  switch (messages::Type{message.head}) {
    case messages::Type::kProcess: {
      const std::vector<std::string> names = strings_in(message, sizeof(messages::Process));
      checker.process = {front_of<messages::Process>(message).pid, names.at(0), names.at(1)};
      report_.processes++;
      return;
    }
    case messages::Type::kStack: {
      if (!message.fds.empty()) checker.symbols = std::make_shared<Symbols>(contents_of(message.fds.front()));
      std::vector<uintptr_t> addresses(message.body.size() / sizeof(uintptr_t));
      message.body.copy(reinterpret_cast<char*>(addresses.data()), addresses.size() * sizeof(uintptr_t));
      return checker.stacks.push_back(std::make_shared<Stack>(Stack{checker.symbols, std::move(addresses)}));
    }
    case messages::Type::kFinding: {
      Claim claim{&checker, front_of<messages::Finding>(message), strings_in(message, sizeof(messages::Finding))};
      const auto [first, second] = claim.facts.causes;
      if (claim.strings.size() != 4 || static_cast<size_t>(claim.facts.kind) >= messages::kKindNames.size() ||
          std::max({first, second, claim.facts.noticed}) > checker.stacks.size()) {
        throw std::out_of_range("finding");
      }
      return claim.facts.if_lkey != 0 ? about_lkeys_.push_back(std::move(claim)) : judge(claim);
    }
    case messages::Type::kMade:
      return add_object(checker, front_of<messages::Made>(message), strings_in(message, sizeof(messages::Made)).at(0));
    case messages::Type::kGone: checker.objects.erase(front_of<messages::Gone>(message).object); return;
    case messages::Type::kRemark: return report_.add_remark(checker.process, strings_in(message, 0).at(0));
  }
  throw std::out_of_range("type");
}

void Collector::add_object(Checker& checker, const messages::Made& made, const std::string& kind) {
  constexpr size_t kMostRegions = 1 << 20;
  const SharedStack stack = checker.stacks.at(made.stack - 1);
  // One that had the same address went with its context.
  if (const auto old = checker.objects.extract(made.object)) leaks_[old.mapped()]++;
  checker.objects.emplace(made.object, Object{kind, stack});
  if (made.lkey == 0) return;
  if (regions_.insert_or_assign(made.lkey, Region{made.base, made.length, stack}).second) lkeys_.push_back(made.lkey);
  if (lkeys_.size() <= kMostRegions) return;
  regions_.erase(lkeys_.front());
  lkeys_.pop_front();
}

void Collector::judge(const Claim& claim) {
  const auto& [checker, facts, strings] = claim;
  std::array causes{checker->stack(facts.causes[0]), checker->stack(facts.causes[1])};
  if (facts.if_lkey != 0) {
    const auto region = regions_.find(facts.if_lkey);
    if (region == regions_.end() || facts.address - region->second.base >= region->second.length) return;
    causes[1] = region->second.made_by;
  }
  uint64_t*& count = checker->counts[{facts.kind, causes[0], causes[1]}];
  if (count == nullptr) {
    Finding finding{facts, checker->process, strings[0], strings[1], {}, {}};
    for (size_t i = 0; i < causes.size(); i++) {
      if (causes[i]) finding.causes.push_back({strings[2 + i], causes[i]->frames()});
    }
    if (const SharedStack noticed = checker->stack(facts.noticed)) finding.noticed = noticed->frames();
    count = &report_.add(std::move(finding));
  }
  *count += facts.times;
}

void Collector::close(Checker& checker) {
  for (const auto& [address, object] : std::exchange(checker.objects, {})) leaks_[object]++;
  checker.socket = {};
}

void Collector::finish() {
  collect();
  for (Checker& checker : checkers_) close(checker);
  for (auto leak = leaks_.begin(); leak != leaks_.end(); leak = leaks_.erase(leak)) {
    const auto& [kind, stack] = leak->first;
    if (!is_kept_by_librdmacm(kind, stack->frames())) report_.add_leak(kind, stack->frames(), leak->second);
  }
}

}  // namespace roced::tools::check
