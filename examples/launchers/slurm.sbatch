#!/bin/sh
# Submit from this folder. The run folder must be on a file system that every node has.
#   sbatch slurm.sbatch /shared/runs/example --checkpoint /shared/example.pt
#SBATCH --job-name=rankcast-example
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
#SBATCH --requeue
# Two minutes before the time limit, the ranks get SIGTERM. train.py then closes its run while the daemon still lives:
# when the step ends, SLURM kills that outright.
#SBATCH --signal=TERM@120

MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
export MASTER_ADDR MASTER_PORT="${MASTER_PORT:-29500}"
exec srun python train.py "$@"
