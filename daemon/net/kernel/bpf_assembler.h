#pragma once

#include <linux/bpf.h>

#include <cstdint>
#include <vector>

#include "ipc/support/fd.h"

namespace roced::net {

// Just enough of an assembler that building Roced needs no BPF compiler. Jumps go only forward.
class Assembler {
 public:
  using Label = std::vector<size_t>;  // the jumps that wait for it

  void set(int to, int32_t value) { emit(BPF_ALU64 | BPF_MOV | BPF_K, to, 0, 0, value); }
  void copy(int to, int from) { emit(BPF_ALU64 | BPF_MOV | BPF_X, to, from, 0, 0); }
  void add(int to, int32_t value) { emit(BPF_ALU64 | BPF_ADD, to, 0, 0, value); }
  void load(int size, int to, int base, int offset) { emit(BPF_LDX | BPF_MEM | size, to, base, offset, 0); }
  void store(int base, int offset, int from) { emit(BPF_STX | BPF_MEM | BPF_W, base, from, offset, 0); }
  void store_value(int base, int offset, int32_t value) { emit(BPF_ST | BPF_MEM | BPF_W, base, 0, offset, value); }
  void load_map(int to, const ipc::Fd& map) {
    emit(BPF_LD | BPF_DW, to, BPF_PSEUDO_MAP_FD, 0, map.get());
    emit(0, 0, 0, 0, 0);
  }
  void call(bpf_func_id helper) { emit(BPF_JMP | BPF_CALL, 0, 0, 0, helper); }
  void exit() { emit(BPF_JMP | BPF_EXIT, 0, 0, 0, 0); }

  void jump(Label& target) { jump_if(BPF_JA, 0, 0, target); }
  void jump_if(int test, int left, int32_t value, Label& target) {
    target.push_back(code.size());
    emit(BPF_JMP | test, left, 0, 0, value);
  }
  void jump_if_above(int left, int right, Label& target) {
    target.push_back(code.size());
    emit(BPF_JMP | BPF_JGT | BPF_X, left, right, 0, 0);
  }
  void place(const Label& label) {
    for (const size_t jump : label) code[jump].off = static_cast<int16_t>(code.size() - jump - 1);
  }

  std::vector<bpf_insn> code;

 private:
  void emit(int operation, int to, int from, int offset, int32_t value) {
    code.push_back({static_cast<uint8_t>(operation), static_cast<uint8_t>(to), static_cast<uint8_t>(from),
                    static_cast<int16_t>(offset), value});
  }
};

}  // namespace roced::net
