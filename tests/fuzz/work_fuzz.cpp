// A hostile client: any work requests, and any bytes in its rings between passes, with real peers to answer.
#include "tests/fuzz/rig.h"

extern "C" int fuzz_work(const uint8_t* data, size_t size) {
  roced::fuzz::Input input(data, size);
  roced::fuzz::Rig rig(input);
  while (!input.empty()) {
    roced::fuzz::Rig::Qp& qp = rig.pick_qp();
    switch (input.below(16)) {
      case 0:
      case 1:
      case 2: rig.post_receive(qp); break;
      case 3:
      case 4: rig.scribble(qp); break;
      case 5: rig.change_state(qp); break;
      case 6: rig.deregister(); break;
      case 7: rig.pass_time(); [[fallthrough]];
      case 8:
      case 9:
      case 10: rig.step(!input.rarely()); break;
      default: rig.post_send(qp);
    }
  }
  for (int pass = 0; pass < 3; pass++) rig.step(true);
  return 0;
}
