// What a program's file says about whether, and how, `roce run` can reach it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace roced::tools {

// The file that execvp would run, if there is one.
std::optional<std::filesystem::path> find_program(const std::string& name);

// Why a preloaded library cannot reach its verbs, as the words that follow its name.
std::optional<std::string> why_unreachable(const std::filesystem::path& program);

// Whether it is linked with our libibverbs, for the calls of <roced/verbs.h>.
bool needs_our_library(const std::filesystem::path& program);

}  // namespace roced::tools
