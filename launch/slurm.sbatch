#!/usr/bin/env bash
# A sweep on a Ray cluster that lasts as long as this job. From an environment that has cct:
#
#   sbatch launch/slurm.sbatch SPEC --out DIR [more options of `cct sweep`]
#
# DIR must be on a shared file system or an object store, so that a requeued job goes on from it.
#SBATCH --job-name=cct
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-task=1
#SBATCH --time=04:00:00
#SBATCH --exclusive
#SBATCH --requeue
set -euo pipefail

# Without a token, anyone who can reach a node's ports could run code as you.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled://
export RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT=300  # Ray would wait 30 s for the other nodes.

address="$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p):6379"

# Every node starts Ray, and the first alone runs the command after `--`.
srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" \
    --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    ray symmetric-run --address "$address" --min-nodes "$SLURM_JOB_NUM_NODES" \
    --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_PER_TASK:-0}" \
    -- cct sweep "$@" --address auto
