// The checks of the daemon and its socket.
#include <fmt/core.h>
#include <grp.h>
#include <pwd.h>
#include <sys/stat.h>

#include <future>
#include <nlohmann/json.hpp>
#include <thread>

#include "ipc/connection.h"
#include "tools/doctor/checks.h"

namespace roced::tools {
namespace {

using Level = Finding::Level;

std::string name_of_user(uid_t uid) {
  const passwd* entry = getpwuid(uid);
  return entry != nullptr ? entry->pw_name : std::to_string(uid);
}

std::string name_of_group(gid_t gid) {
  const group* entry = getgrgid(gid);
  return entry != nullptr ? entry->gr_name : std::to_string(gid);
}

DaemonFacts ask_for_facts(const std::string& path) {
  ipc::Connection daemon(path);
  const auto status = nlohmann::json::parse(daemon.call(ipc::Status{}));
  DaemonFacts facts{status.at("version"), status.at("pid"), status.at("idle") == "poll", {}, {}};
  for (size_t number = 0; const auto& worker : status.at("workers")) {
    if (worker.value("stalled", false)) throw ipc::Error(ETIMEDOUT, fmt::format("worker {} is stalled", number));
    number++;
    if (!worker.at("core").is_null()) facts.cores.push_back(worker.at("core"));
  }
  for (const auto& device : status.at("devices")) {
    const ipc::PortInfo port = daemon.call(ipc::QueryPort{{}, static_cast<uint32_t>(facts.devices.size())});
    facts.devices.push_back({device.at("name"), device.at("driver"),
                             std::string(port.netdev.begin(), std::ranges::find(port.netdev, '\0')), device.at("mtu"),
                             device.at("up"), !device.at("faults").is_null(),
                             device.value("pci", std::vector<std::string>())});
  }
  return facts;
}

// A daemon that is stopped never answers.
DaemonFacts ask_with_timeout(const std::string& path) {
  std::packaged_task<DaemonFacts()> question([path] { return ask_for_facts(path); });
  std::future<DaemonFacts> answer = question.get_future();
  std::thread(std::move(question)).detach();
  if (answer.wait_for(std::chrono::seconds(5)) != std::future_status::ready) {
    throw ipc::Error(ETIMEDOUT, "the daemon at " + path + " has not answered for 5 s");
  }
  return answer.get();
}

const char* fix_for_connection(int error) {
  switch (error) {
    case ENODEV: return "run `sudo systemctl start roced` or `roced &`, or name a running daemon in ROCED_SOCKET";
    case EACCES: return "get the right to write to the socket, as its own finding says";
    case EPERM: return "if you trust that user, set ROCED_SOCKET to this path";
    case ENAMETOOLONG: return "give the daemon a shorter --socket";
    case EUSERS:
    case EMFILE: return "end some of the programs that `roce clients` lists, or raise the daemon's limit";
    default: return "restart the daemon, as with `sudo systemctl restart roced`";
  }
}

void check_devices(const DaemonFacts& daemon, Findings& findings) {
  for (const DaemonFacts::Device& device : daemon.devices) {
    if (!device.up) {
      const std::string fix = device.driver == "pair"          ? ""
                              : device.driver == "shared_link" ? "start the daemon at the link's other end, or "
                              : device.interface.empty()       ? "check its cable, or "
                                                               : "check `ip link show " + device.interface + "`, or ";
      findings.push_back({"daemon", Level::kWarning, device.name + " is down",
                          fix + "undo an injected fault with `roce fault link " + device.name + " up`"});
    }
    if (device.impaired) {
      findings.push_back({"daemon", Level::kWarning, "faults are being injected on " + device.name,
                          "run `roce fault clear " + device.name + "`"});
    }
  }
}

}  // namespace

std::optional<DaemonFacts> check_daemon(const std::string& path, Findings& findings) {
  try {
    const DaemonFacts daemon = ask_with_timeout(path);
    findings.push_back({"daemon", Level::kOk,
                        fmt::format("roced {}, process {}, and its workers answer", daemon.version, daemon.pid)});
    if (daemon.version != ROCED_VERSION) {
      findings.push_back(
          {"daemon", Level::kWarning, "this roce is version " ROCED_VERSION, fix_for_connection(EPROTO)});
    }
    check_devices(daemon, findings);
    return daemon;
  } catch (const ipc::Error& error) {
    const std::string reason = error.what();
    findings.push_back(
        {"daemon", Level::kFailure, reason.substr(0, reason.find(". ")), fix_for_connection(error.code())});
  } catch (const nlohmann::json::exception&) {
    findings.push_back({"daemon", Level::kFailure, "its status cannot be read", fix_for_connection(EPROTO)});
  }
  return std::nullopt;
}

void check_socket(const std::string& path, Findings& findings) {
  struct stat status {};
  if (stat(path.c_str(), &status) != 0) {
    if (errno != EACCES) return;  // that there is none has been said
    return findings.push_back({"socket", Level::kFailure, "this user cannot enter a folder above " + path,
                               "find it with `namei -l " + path + "` and `chmod o+x` it, or move the socket"});
  }
  if (!S_ISSOCK(status.st_mode)) {
    return findings.push_back(
        {"socket", Level::kFailure, path + " is not a socket", "correct --socket or ROCED_SOCKET"});
  }
  const std::string group = name_of_group(status.st_gid);
  const std::string rights = fmt::format("{} belongs to {}:{} with mode {:03o}", path, name_of_user(status.st_uid),
                                         group, status.st_mode & 0777);
  const std::string by_group = "start the daemon with --socket-group GROUP --socket-mode 660";
  if (access(path.c_str(), W_OK) != 0) {
    const bool joinable = (status.st_mode & S_IWGRP) != 0 && status.st_gid != 0;
    findings.push_back(
        {"socket", Level::kFailure, rights + ", so this user may not connect",
         joinable ? fmt::format("run `sudo usermod -aG {} {}` and log in again", group, name_of_user(getuid()))
                  : by_group + ", naming a group of this user's"});
  } else if ((status.st_mode & S_IWOTH) != 0) {
    findings.push_back({"socket", Level::kWarning, rights + ", so any user who reaches it may connect", by_group});
  } else {
    findings.push_back({"socket", Level::kOk, rights});
  }
}

void check_mtu(const DaemonFacts& daemon, Findings& findings) {
  for (const DaemonFacts::Device& device : daemon.devices) {
    const std::string text = fmt::format("{} carries {} bytes in a packet", device.name, device.mtu);
    if (device.mtu == 4096) {
      findings.push_back({"mtu", Level::kOk, text});
      continue;
    }
    const std::string how = device.interface.empty() ? "give the port --mtu 4200"
                                                     : "run `sudo ip link set " + device.interface + " mtu 4200`";
    findings.push_back({"mtu", Level::kWarning, text + ", where 4096 would be faster",
                        "if every switch and peer on the path takes such frames, " + how});
  }
}

}  // namespace roced::tools
