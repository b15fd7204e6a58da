#include "lib/check/reporter.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/utsname.h>
#include <unwind.h>

#include <memory>

#include "ipc/socket.h"
#include "ipc/support/uncancellable.h"

namespace roced::lib::check {
namespace {

namespace messages = ipc::check;
using ipc::bytes_of;
using messages::Type;

// Only the mappings of files, so that it changes only when a library comes or goes.
std::string mapped_files() {
  const ipc::Uncancellable whole;
  const std::unique_ptr<FILE, int (*)(FILE*)> maps(std::fopen("/proc/thread-self/maps", "re"), std::fclose);
  std::string text;
  for (std::array<char, 4352> line; maps && std::fgets(line.data(), line.size(), maps.get()) != nullptr;) {
    const std::string_view one = line.data();
    if (one.find("p ") < one.find('/') && one.find('/') != std::string_view::npos) text += one;
  }
  return text;
}

}  // namespace

Trace Trace::here() {
  struct Walk {
    Trace trace;
    size_t count = 0;
  } walk;
  _Unwind_Backtrace(
      [](_Unwind_Context* frame, void* data) {
        Walk& so_far = *static_cast<Walk*>(data);
        so_far.trace.frames[so_far.count++] = _Unwind_GetIP(frame);
        return so_far.count == so_far.trace.frames.size() ? _URC_END_OF_STACK : _URC_NO_REASON;
      },
      &walk);
  return walk.trace;
}

Reporter::Reporter(const messages::Settings& settings)
    : settings_(settings), socket_(ipc::Fd::checked(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), "socket")) {
  const sockaddr_un address = ipc::socket_address(settings.socket);
  if (TEMP_FAILURE_RETRY(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address)) != 0)
    ipc::throw_errno("cannot reach `roce --check` at " + settings.socket);
  utsname host{};
  uname(&host);
  send(Type::kProcess, bytes_of(messages::Process{getpid()}), {program_invocation_short_name, host.nodename});
}

const Stack* Reporter::stack_of(const Trace& trace) {
  constexpr size_t kMostStacks = 1 << 16;  // recursion could make any number
  const bool full = stacks_.size() >= kMostStacks && !stacks_.contains(trace);
  auto& [key, stack] = *stacks_.try_emplace(full ? Trace{} : trace).first;
  stack.trace = &key;
  return &stack;
}

messages::StackNumber Reporter::number_of(const Stack* stack) {
  if (stack == nullptr) return 0;
  if (stack->number != 0) return stack->number;
  const ipc::Uncancellable whole;
  ipc::Fd file;
  if (std::string maps = mapped_files(); maps != maps_sent_) {
    file = ipc::Fd(memfd_create("maps", MFD_CLOEXEC));
    if (write(file.get(), maps.data(), maps.size()) == std::ssize(maps)) maps_sent_ = std::move(maps);
  }
  send(Type::kStack, bytes_of(stack->trace->frames), {}, file);
  return stack->number = ++stacks_sent_;
}

void Reporter::report(const Finding& finding) {
  constexpr uint32_t kSentAlone = 64, kTogether = 256;
  if (!settings_.has(finding.kind)) return;
  if (finding.if_lkey != 0) return send(finding, 1);  // roce judges each of these
  const auto [place, is_new] = repeats_.try_emplace({finding.kind, finding.causes[0].stack, finding.causes[1].stack});
  Repeats& repeats = place->second;
  if (is_new) (repeats.sample = finding).in_later_call = false;
  if (repeats.sent < kSentAlone) return repeats.sent++, send(is_new ? finding : repeats.sample, 1);
  if (++repeats.unsent == kTogether) send(repeats.sample, std::exchange(repeats.unsent, 0));
}

void Reporter::send_repeats() {
  for (auto& [causes, repeats] : repeats_) {
    if (repeats.unsent != 0) send(repeats.sample, std::exchange(repeats.unsent, 0));
  }
}

void Reporter::send(const Finding& finding, uint32_t times) {
  const messages::Finding message{finding.kind,
                                  finding.qpn,
                                  finding.wr_id.value_or(0),
                                  finding.bytes.start,
                                  finding.bytes.bytes(),
                                  finding.wr_id ? 1U : 0U,
                                  finding.if_lkey,
                                  {number_of(finding.causes[0].stack), number_of(finding.causes[1].stack)},
                                  finding.in_later_call ? number_of(stack_of(Trace::here())) : 0,
                                  times};
  send(Type::kFinding, bytes_of(message),
       {finding.sentence, finding.operation, finding.causes[0].label, finding.causes[1].label});
}

void Reporter::made(const void* object, const char* kind, const Stack* stack, uint32_t lkey, uint64_t base,
                    uint64_t length) {
  send(Type::kMade, bytes_of(messages::Made{reinterpret_cast<uintptr_t>(object), number_of(stack), lkey, base, length}),
       {kind});
}

void Reporter::gone(const void* object) {
  send(Type::kGone, bytes_of(messages::Gone{reinterpret_cast<uintptr_t>(object)}));
}

void Reporter::remark(const std::string& sentence) { send(Type::kRemark, "", {sentence}); }

// A process that outlives the run has nobody to tell.
void Reporter::send(Type type, std::string_view body, std::initializer_list<std::string_view> strings,
                    const ipc::Fd& file) {
  if (!socket_) return;
  std::string whole(body);
  for (const std::string_view text : strings) whole.append(text).push_back('\0');
  const ipc::Uncancellable uncancellable;
  const int fd = file.get();
  if (!ipc::send_message(socket_.get(), static_cast<uint32_t>(type), whole, {&fd, file ? 1U : 0U})) abandon();
}

}  // namespace roced::lib::check
