# shellcheck shell=bash
# Each example begins with this. It starts the example again under a private daemon, in an empty folder, and at the end stops
# whatever is left in the background. Flags for `roce run --private` may be given to the example.
set -euo pipefail
here=$(dirname "$(readlink -f "$0")")
source=${here%/*/*}
PATH=$source/build/tools:$PATH:/usr/sbin
if [[ -z ${IN_EXAMPLE:-} ]]; then
  IN_EXAMPLE=1 exec roce run --private --require-traffic "$@" -- "$here/${0##*/}"
fi

work=$(mktemp -d)
cd "$work"
clear_up() {
  mapfile -t left < <(jobs -p)
  ((${#left[@]} == 0)) || kill -KILL "${left[@]}" 2>/dev/null || true
  rm -rf "$work"
}
trap clear_up EXIT

# await TEST...: for up to a minute.
await() {
  for _ in {1..600}; do "$@" && return || sleep 0.1; done
  return 1
}
is_listening() { roce cm | grep -i listen >/dev/null; }

# Open MPI would otherwise refuse root, and more ranks than cores.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
