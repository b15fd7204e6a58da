#pragma once

#include <cstddef>
#include <cstdint>

using Target = int(const uint8_t* data, size_t size);

extern "C" Target fuzz_frames, fuzz_work, fuzz_cm, fuzz_control;
