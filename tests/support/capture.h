#pragma once

#include <pcap/pcap.h>

#include <array>

#include "daemon/wire/encode.h"
#include "tests/support/common.h"
#include "tests/support/decoded.h"

namespace roced::test {

// The frames of tests/data/softroce.pcap.
inline std::vector<Bytes> softroce_frames() {
  std::array<char, PCAP_ERRBUF_SIZE> error{};
  pcap_t* file = pcap_open_offline(ROCED_SOURCE_DIR "/tests/data/softroce.pcap", error.data());
  REQUIRE(file != nullptr);
  std::vector<Bytes> frames;
  pcap_pkthdr header{};
  while (const uint8_t* data = pcap_next(file, &header)) frames.emplace_back(data, data + header.caplen);
  pcap_close(file);
  return frames;
}

inline void write_capture(const std::string& path, const std::vector<Bytes>& frames) {
  pcap_t* link = pcap_open_dead(DLT_EN10MB, wire::kMaxFrame);
  pcap_dumper_t* file = pcap_dump_open(link, path.c_str());
  REQUIRE(file != nullptr);
  for (const Bytes& frame : frames) {
    const pcap_pkthdr header{{}, static_cast<uint32_t>(frame.size()), static_cast<uint32_t>(frame.size())};
    pcap_dump(reinterpret_cast<uint8_t*>(file), &header, frame.data());
  }
  pcap_dump_close(file);
  pcap_close(link);
}

inline Bytes encode(const wire::Route& route, const wire::Headers& headers, std::span<const uint8_t> payload = {}) {
  Bytes frame(wire::kMaxFrame + payload.size());
  const wire::Draft draft = wire::write_headers(frame.data(), wire::OuterHeaders(route), headers, payload.size());
  std::ranges::copy(payload, draft.payload);
  wire::seal(frame.data(), draft.frame_bytes);
  frame.resize(draft.frame_bytes);
  return frame;
}

}  // namespace roced::test
