#!/bin/sh
# Open MPI. On several hosts, add --hostfile, name the first in MASTER_ADDR, and pass RANKCAST_* variables with -x.
#   RANKS=4 ./mpirun.sh /shared/runs/example
export MASTER_ADDR="${MASTER_ADDR:-127.0.0.1}" MASTER_PORT="${MASTER_PORT:-29500}"
exec mpirun -n "${RANKS:-2}" -x MASTER_ADDR -x MASTER_PORT python "$(dirname "$0")/train.py" "$@"
