// Why a QP stopped, in words.
#pragma once

#include <string_view>

#include "daemon/transport/queue_pair.h"

namespace roced::observe {

struct FailureText {
  std::string_view cause, reason;  // names that scripts can match
  std::string_view sentence;
};

FailureText explain(const transport::Failure& failure);

}  // namespace roced::observe
