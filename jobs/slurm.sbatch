#!/usr/bin/env bash
#SBATCH --job-name=melmill
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --mem-per-cpu=2G
#SBATCH --requeue
# Starts Ray on the allocation, and runs melmill with the arguments given. A requeued job goes on where it was.
#   sbatch jobs/slurm.sbatch /data/cuts.jsonl.gz -o /data/fbank
# For GPUs, add --gpus-per-node=N before the script. melmill and ray must be on the PATH of every node.
set -euo pipefail
RAY_AUTH_TOKEN=$(python3 -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0
mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
address=${nodes[0]}:$port
steps=()
trap 'kill "${steps[@]}" 2>/dev/null || true' EXIT

# Ray would take the whole node's memory and GPUs for its own. Each step sees its own share in these variables.
on_a_node='
  megabytes=${SLURM_MEM_PER_NODE:-$((${SLURM_MEM_PER_CPU:-0} * SLURM_CPUS_PER_TASK))}
  memory=()
  ((megabytes == 0)) || memory=(--memory=$((megabytes * 700000)) --object-store-memory=$((megabytes * 250000)))
  exec ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" "${memory[@]}" "$@"'

start_ray() {
  srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
    bash -c "$on_a_node" ray "${@:2}" &
  steps+=($!)
}

wait_for_nodes() {
  for _ in {1..60}; do
    sleep 2
    python3 -c 'import ray, sys; ray.init(sys.argv[1]); sys.exit(len(ray.nodes()) < int(sys.argv[2]))' \
      "$address" "$1" >/dev/null 2>&1 && return
  done
  echo "Ray did not start on $1 nodes" >&2
  return 1
}

start_ray "${nodes[0]}" --head --port="$port" --include-dashboard=false
wait_for_nodes 1
for node in "${nodes[@]:1}"; do
  start_ray "$node" --address="$address"
done
wait_for_nodes "${#nodes[@]}"
melmill run "$@" --address "$address"
