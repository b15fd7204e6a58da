#pragma once

#include <map>
#include <memory>
#include <string>

#include "daemon/control/quota.h"
#include "daemon/keys/key.h"
#include "daemon/state/image.h"
#include "ipc/support/assert.h"

namespace roced::control {

// A client's objects of one kind. An object that another depends on is shared with it, and cannot be removed.
// Handles are never reused, so a late event cannot name the wrong object. Every failure throws ipc::Error.
template <class Object>
class Handles {
 public:
  using Map = std::map<uint32_t, std::shared_ptr<Object>>;

  explicit Handles(const char* what) : what_(what) {}

  uint32_t reserve() {
    ipc::require(*last_ != UINT32_MAX, ENOSPC, "this context has used up its handles; open the device again");
    return ++*last_;
  }
  // From now on the two give out different handles.
  void count_with(const Handles& other) { last_ = other.last_; }
  void put(uint32_t handle, std::shared_ptr<Object> object) {
    ROCED_ASSERT(handle <= *last_ && !objects_.contains(handle));
    objects_.emplace(handle, std::move(object));
  }

  const std::shared_ptr<Object>& at(uint32_t handle) const {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) throw ipc::Error(ENOENT, std::string("there is no such ") + what_);
    return found->second;
  }

  std::shared_ptr<Object> remove(uint32_t handle) {
    if (at(handle).use_count() > 1) throw ipc::Error(EBUSY, std::string("the ") + what_ + " is still in use");
    return std::move(objects_.extract(handle).mapped());
  }

  void clear() { objects_.clear(); }
  const Map& all() const { return objects_; }

  // In the order of their handles, `save(object)` saves each, or `load(handle)` loads it. Null leaves one out.
  template <class Save, class Load>
  void carry(state::Image& image, Save save, Load load) {
    image.carry(*last_);
    const size_t count = image.pass(objects_.size());
    for (const auto& [handle, object] : objects_) {
      image.put(handle);
      save(*object);
    }
    for (size_t left = image.is_loading() ? count : 0; left != 0; left--) {
      const auto handle = image.get<uint32_t>();
      if (std::shared_ptr<Object> object = load(handle)) put(handle, std::move(object));
    }
  }

 private:
  const char* what_;
  Map objects_;
  std::shared_ptr<uint32_t> last_ = std::make_shared<uint32_t>(0);
};

struct Pd {
  keys::PdId id;
  uint32_t handle;
  Quota::Charge charge;
  std::shared_ptr<Pd> parent;  // of a parent domain
  bool shared = false;         // with another context, which has imported it; see `root`

  Pd& root() { return parent ? *parent : *this; }
};

}  // namespace roced::control
