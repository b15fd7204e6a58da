"""Everything that bench/run measures on this machine, in order."""
from . import (check, control, curves, dpdk, footprint, keys, memory, networks, pair, routes, scale, small, take_over,
               tenants, transport, valkey, workers)

PARTS = [*pair.PARTS, *small.PARTS, *scale.PARTS, *memory.PARTS, *dpdk.PARTS, *transport.PARTS, *workers.PARTS,
         *tenants.PARTS, *take_over.PARTS, *routes.PARTS, *control.PARTS, *networks.PARTS, *keys.PARTS, *valkey.PARTS,
         *check.PARTS, *footprint.PARTS, *curves.PARTS]
