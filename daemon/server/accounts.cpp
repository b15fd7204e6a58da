#include "daemon/server/accounts.h"

#include <grp.h>
#include <pwd.h>

#include <charconv>
#include <stdexcept>

namespace roced::server {
namespace {

// To the kernel, the largest number means "leave it as it is".
std::optional<id_t> as_id(std::string_view text) {
  id_t id = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), id);
  return error == std::errc() && end == text.end() && id != ~id_t{0} ? std::optional(id) : std::nullopt;
}

}  // namespace

Account find_account(const std::string& name) {
  const std::optional<id_t> id = as_id(name);
  const passwd* entry = id ? getpwuid(*id) : getpwnam(name.c_str());
  if (entry == nullptr && id) return {name, *id, *id, {}};
  if (entry == nullptr) {
    throw std::invalid_argument("there is no user '" + name + "'; choose another, or add it with `useradd --system`");
  }
  Account account{entry->pw_name, entry->pw_uid, entry->pw_gid, {}};
  int count = 0;
  while (getgrouplist(account.name.c_str(), account.gid, account.groups.data(), &count) < 0)
    account.groups.resize(count);
  account.groups.resize(count);
  return account;
}

gid_t find_group(const std::string& name) {
  if (const std::optional<id_t> id = as_id(name)) return *id;
  if (const group* entry = getgrnam(name.c_str())) return entry->gr_gid;
  throw std::invalid_argument("there is no group '" + name + "'; choose another, or add it with `groupadd --system`");
}

}  // namespace roced::server
