#include "daemon/server/descriptor_receiver.h"

#include <fcntl.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <mutex>
#include <thread>

namespace roced::server {
namespace {

bool is_harmless(const ipc::Fd& fd) { return fcntl(fd.get(), F_GET_SEALS) >= 0; }

DescriptorReceiver::Delivery receive_and_vet(int socket) {
  std::optional<ipc::Message> request = ipc::receive_message(socket);
  if (!request) return {socket, std::nullopt, errno};
  if (!std::ranges::all_of(request->fds, is_harmless)) return {socket, std::nullopt, EBADF};
  return {socket, std::move(request), 0};
}

}  // namespace

struct DescriptorReceiver::Results {
  ipc::Fd ready = ipc::make_eventfd();
  std::mutex mutex;
  std::vector<Delivery> deliveries;
};

DescriptorReceiver::DescriptorReceiver() : results_(std::make_shared<Results>()) {}

int DescriptorReceiver::fd() const { return results_->ready.get(); }

bool DescriptorReceiver::fetch(int socket) {
  try {
    std::thread([results = results_, socket] {
      Delivery delivery = receive_and_vet(socket);
      const std::lock_guard lock(results->mutex);
      results->deliveries.push_back(std::move(delivery));
      eventfd_write(results->ready.get(), 1);
    }).detach();
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

std::vector<DescriptorReceiver::Delivery> DescriptorReceiver::take() {
  eventfd_t ignored = 0;
  eventfd_read(fd(), &ignored);
  const std::lock_guard lock(results_->mutex);
  return std::exchange(results_->deliveries, {});
}

}  // namespace roced::server
