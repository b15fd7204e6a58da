"""Everything that bench/run measures on this machine, in order."""
from . import control, curves, footprint, keys, loss, memory, networks, pair, scale, small, transport, valkey, workers

PARTS = [*pair.PARTS, *small.PARTS, *memory.PARTS, *scale.PARTS, *loss.PARTS, *transport.PARTS, *workers.PARTS,
         *control.PARTS, *networks.PARTS, *keys.PARTS, *valkey.PARTS, *footprint.PARTS, *curves.PARTS]
