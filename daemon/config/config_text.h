// The configuration as text, before and after it is TOML.
#pragma once

#include <string>
#include <vector>

namespace roced::config {

// The file as plain UTF-8 with the same lines, however an editor saved it: without a byte order mark, carriage
// returns, comments, or odd spaces outside quotes. Throws std::invalid_argument.
std::string read_clean_text(const std::string& path);

// The same for what is not TOML, and so has no comments or quotes.
std::string read_pasted_text(const std::string& path);

std::string_view trimmed(std::string_view text);

// Throws std::invalid_argument with a line for each fault.
void refuse_if_any(const std::vector<std::string>& faults);

}  // namespace roced::config
