#pragma once

#include <arpa/inet.h>

#include <charconv>
#include <stdexcept>
#include <string>

namespace roced::server {

union ListenAddress {
  sockaddr_in6 ipv6;
  sockaddr_in ipv4;
  sockaddr any;
};

// As in 9479 or localhost:9479, which are on 127.0.0.1, or 192.0.2.1:9479 or [::1]:9479. Throws std::invalid_argument.
inline ListenAddress parse_listen_address(const std::string& text) {
  const size_t colon = text.rfind(':');
  const bool bare = colon == std::string::npos;
  const bool local = bare || colon == 0 || text.substr(0, colon) == "localhost";
  const std::string host = local ? "127.0.0.1" : text.substr(0, colon);
  const char* last = text.data() + text.size();
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.data() + (bare ? 0 : colon + 1), last, port);
  if (error == std::errc() && end == last) {
    sockaddr_in ipv4{AF_INET, htons(port), {}, {}};
    if (inet_pton(AF_INET, host.c_str(), &ipv4.sin_addr) == 1) return {.ipv4 = ipv4};
    sockaddr_in6 ipv6{AF_INET6, htons(port), 0, {}, 0};
    if (host.starts_with('[') && host.ends_with(']') &&
        inet_pton(AF_INET6, host.substr(1, host.size() - 2).c_str(), &ipv6.sin6_addr) == 1) {
      return {.ipv6 = ipv6};
    }
  }
  throw std::invalid_argument("'" + text + "' is not a port or an address such as 9479, 192.0.2.1:9479 or [::1]:9479");
}

}  // namespace roced::server
