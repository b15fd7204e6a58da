#pragma once

#include <pthread.h>

#include <cstdint>

namespace roced::lib {

// Waits until the program has acknowledged the `given` events of an object that it is destroying.
void await_acknowledgements(pthread_mutex_t& mutex, pthread_cond_t& changed, const uint32_t& acknowledged,
                            uint32_t given);

}  // namespace roced::lib
