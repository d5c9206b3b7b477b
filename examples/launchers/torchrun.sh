#!/bin/sh
# Run this on every node, with the first node's name in HEAD. A job that fails starts again from its checkpoint.
#   HEAD=node0 NODES=2 ./torchrun.sh /shared/runs/example --checkpoint /shared/example.pt

# With a store that outlives them, restarted workers can read their dead peers' addresses and hang in init_process_group.
export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1
exec torchrun \
    --nnodes="${NODES:-1}" --nproc-per-node="${RANKS_PER_NODE:-2}" --max-restarts=3 \
    --rdzv-backend=c10d --rdzv-endpoint="${HEAD:-127.0.0.1}:${PORT:-29400}" --rdzv-id=example \
    "$(dirname "$0")/train.py" "$@"
