#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace roced::server {

struct Account {
  std::string name;
  uid_t uid;
  gid_t gid;
  std::vector<gid_t> groups;
};

// Who may connect. What is not set follows the daemon's user and umask.
struct SocketAccess {
  std::optional<uid_t> owner;
  std::optional<gid_t> group;
  std::optional<mode_t> mode;
  std::optional<pid_t> ancestor;  // of every process but those of root, the owner and the daemon's user
};

// Both take a name or a number, and throw std::invalid_argument. A number needs no entry in the system's lists: such
// a user's only group has the same number.
Account find_account(const std::string& name);
gid_t find_group(const std::string& name);

}  // namespace roced::server
