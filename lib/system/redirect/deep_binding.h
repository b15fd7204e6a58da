// What is opened with RTLD_DEEPBIND is bound to its own libibverbs, past every preloaded library. A program enters such
// an object through dlsym, so that is when its references are pointed at our entries.
#pragma once

namespace roced::redirect {

// This thread is about to open something with RTLD_DEEPBIND.
void note_deep_binding();
// Does nothing unless something has been loaded since such a note.
void rebind_deep_objects();

}  // namespace roced::redirect
