// Linked in place of daemon/keys/quiescence.cpp, to make a daemon that the revocation test must catch.
#include "daemon/keys/quiescence.h"

bool roced::keys::Quiescence::passed(Ticket /*ticket*/, uint32_t /*self*/) const { return true; }
bool roced::keys::Quiescence::passed_by(Ticket /*ticket*/, uint32_t /*worker*/) const { return true; }
bool roced::keys::OldestAccess::passed(Ticket /*ticket*/) const { return true; }
