#!/usr/bin/env bash
# Trains on Slurm, over as many time limits as it takes:
#
#   sbatch --nodes=8 --gpus-per-node=4 --time=24:00:00 experiments/launch/slurm.sh EXPERIMENT.toml RUN [--set …]
#
# Submit it from the activated environment. The nodes need no network if the experiment reads a prepared store.
#
#SBATCH --job-name=graphcast-ocean
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --requeue
#SBATCH --open-mode=append
# Five minutes before the limit Slurm signals the tasks, which finish their step, save it and exit.
#SBATCH --signal=TERM@300
set -euo pipefail

experiment=${1:?Give the experiment file and the run folder.}
run=${2:?Give the experiment file and the run folder.}
shift 2
readonly STOPPED_BY_SIGTERM=143 MOST_RESTARTS=${MOST_RESTARTS:-100}

# JAX otherwise keeps a quarter of each GPU free, and hangs on starting if it finds a proxy.
export XLA_PYTHON_CLIENT_MEM_FRACTION=${XLA_PYTHON_CLIENT_MEM_FRACTION:-0.9}
unset http_proxy https_proxy HTTP_PROXY HTTPS_PROXY

status=0
srun --cpus-per-task="$SLURM_CPUS_ON_NODE" graphcast-ocean train "$experiment" --out "$run" "$@" || status=$?

# A job that was cancelled does not get this far: scancel ends this script too.
if ((status == STOPPED_BY_SIGTERM && ${SLURM_RESTART_COUNT:-0} < MOST_RESTARTS)); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
