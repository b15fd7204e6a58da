"""Everything that bench/run measures on this machine, in order."""
from . import curves, footprint, keys, loss, networks, pair, scale, workers

PARTS = [*pair.PARTS, *scale.PARTS, *loss.PARTS, *workers.PARTS, *networks.PARTS, *keys.PARTS, *footprint.PARTS,
         *curves.PARTS]
