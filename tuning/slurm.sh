#!/usr/bin/env bash
# Tune on a Slurm allocation through Ray. UNTRIED: this script has not run on a Slurm cluster.
#
#     sbatch tuning/slurm.sh names.csv --space tuning/wide.toml --budget 50m
#
# Every node needs the same kerasnames[ray], and your home directory, where Ray stores its token.
# The token is sent unencrypted, so use a trusted network. Ray cannot start on a node that already
# runs it, so the nodes are allocated exclusively. Resubmit the script to resume after a timeout.
#
#SBATCH --job-name=kerasnames
#SBATCH --nodes=4
#SBATCH --exclusive
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --time=01:00:00
set -euo pipefail

export RAY_USAGE_STATS_ENABLED=0 RAY_AUTH_MODE=token
export RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT=300 # by default, nodes have only 30 s to join
ray get-auth-token --generate >/dev/null
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
address="${nodes[0]}:6379"

# symmetric-run exits 0 even if Ray fails to start, so the command creates a file on success.
success_file="$HOME/.ray/kerasnames-$SLURM_JOB_ID"

# kerasnames counts the cluster's CPUs once, so it starts only when every node has joined.
# Some releases of srun do not inherit --cpus-per-task.
srun --nodes="${#nodes[@]}" --ntasks="${#nodes[@]}" --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    ray symmetric-run --address "$address" --min-nodes "${#nodes[@]}" \
    --num-cpus="$SLURM_CPUS_PER_TASK" -- \
    bash -c 'kerasnames tune "$@" && touch "$0"' "$success_file" "$@" --ray "$address"
rm "$success_file" 2>/dev/null || { echo "Ray did not start, or tuning failed." >&2; exit 1; }
