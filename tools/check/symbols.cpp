#include "tools/check/symbols.h"

#include <dwarf.h>
#include <elfutils/libdwfl.h>

#include <algorithm>
#include <boost/core/demangle.hpp>
#include <filesystem>

#include "ipc/support/printable.h"

namespace roced::tools::check {
namespace {

const Dwfl_Callbacks kCallbacks{dwfl_linux_proc_find_elf, dwfl_standard_find_debuginfo, nullptr, nullptr};

using Scopes = std::unique_ptr<Dwarf_Die, decltype(&std::free)>;

std::string text_of(const char* text) { return text != nullptr ? ipc::printable(text) : ""; }

std::string function_named(const char* name) {
  return name != nullptr && std::string_view(name).starts_with("_Z") ? text_of(boost::core::demangle(name).c_str())
                                                                     : text_of(name);
}

Dwarf_Word number_in(Dwarf_Die& die, int name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(&die, name, &attribute), &number);
  return number;
}

// Clang writes no index of addresses, so every unit is asked.
Dwarf_Die* find_unit(Dwfl_Module* module, Dwarf_Addr address, Dwarf_Addr& bias) {
  Dwarf_Die* unit = nullptr;
  while ((unit = dwfl_module_nextcu(module, unit, &bias)) != nullptr && dwarf_haspc(unit, address - bias) <= 0)
    continue;
  return unit;
}

// Adds a frame for each call that was inlined at that address. `frame` then has the place of the outermost.
void add_inlined(Dwarf_Die* unit, Dwarf_Addr address, Frame& frame, Frames& frames) {
  Dwarf_Die* found = nullptr;
  if (dwarf_getscopes(unit, address, &found) <= 0) return;
  const Scopes innermost(found, std::free);
  const int count = dwarf_getscopes_die(innermost.get(), &found);
  if (count <= 0) return;
  const Scopes scopes(found, std::free);
  Dwarf_Files* files = nullptr;
  if (dwarf_getsrcfiles(unit, &files, nullptr) != 0) return;
  for (Dwarf_Die& scope : std::span(scopes.get(), count)) {
    if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine) continue;
    frames.push_back(frame);
    frames.back().function = function_named(dwarf_diename(&scope));
    frame.file = text_of(dwarf_filesrc(files, number_in(scope, DW_AT_call_file), nullptr, nullptr));
    frame.line = static_cast<int>(number_in(scope, DW_AT_call_line));
  }
}

bool is_ours(const std::string& module) {
  const std::string name = std::filesystem::path(module).filename();
  return std::ranges::any_of(std::array{"libibverbs.so", "libroced-", "libasan.so", "libtsan.so"},
                             [&](const char* start) { return name.starts_with(start); });
}

}  // namespace

Frames Symbols::name(std::span<const uintptr_t> addresses) {
  if (!session_) {
    session_.reset(dwfl_begin(&kCallbacks), dwfl_end);
    const std::unique_ptr<FILE, int (*)(FILE*)> maps(fmemopen(maps_.data(), maps_.size(), "r"), std::fclose);
    if (maps) dwfl_linux_proc_maps_report(session_.get(), maps.get());
    dwfl_report_end(session_.get(), nullptr, nullptr);
  }
  Frames frames;
  for (const uintptr_t after_call : addresses) {
    if (after_call == 0 || (!frames.empty() && frames.back().function == "main")) break;
    const Dwarf_Addr address = after_call - 1;
    Dwfl_Module* module = dwfl_addrmodule(session_.get(), address);
    Dwarf_Addr start = 0, bias = 0;
    Frame frame;
    frame.module = text_of(dwfl_module_info(module, nullptr, &start, nullptr, nullptr, nullptr, nullptr, nullptr));
    frame.offset = address - start;
    if (is_ours(frame.module)) continue;
    frame.function = function_named(dwfl_module_addrname(module, address));
    if (Dwarf_Die* unit = find_unit(module, address, bias)) {
      if (Dwarf_Line* line = dwarf_getsrc_die(unit, address - bias)) {
        frame.file = text_of(dwarf_linesrc(line, nullptr, nullptr));
        dwarf_lineno(line, &frame.line);
      }
      add_inlined(unit, address - bias, frame, frames);
    }
    frames.push_back(std::move(frame));
  }
  std::erase_if(frames, [](const Frame& frame) { return frame.file.ends_with("/infiniband/verbs.h"); });
  return frames;
}

}  // namespace roced::tools::check
