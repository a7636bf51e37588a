#!/usr/bin/env bash
# Trains on every host of a TPU slice, and starts again after an interruption. Run it on your own machine:
#
#   experiments/launch/tpu.sh SLICE ZONE EXPERIMENT.toml gs://BUCKET/RUN WHEELS [--set …]
#
# WHEELS is a folder made by `pip wheel ".[tpu]" --wheel-dir WHEELS` on Linux, with the hosts' version of Python. The hosts
# install from it alone, so they need to reach only Cloud Storage. The experiment must name its data and mesh by URL
# or by a path on the hosts.
set -euo pipefail

usage="Give the slice, its zone, the experiment file, the run folder on gs:// and the folder of wheels."
slice=${1:?$usage} zone=${2:?$usage} experiment=${3:?$usage} run=${4:?$usage} wheels=${5:?$usage}
shift 5
readonly REFUSED=2 MOST_RESTARTS=${MOST_RESTARTS:-100}
# Longer than the lease that a lost job leaves on its run folder.
readonly PAUSE_SECONDS=${PAUSE_SECONDS:-150}

tpu() { gcloud compute tpus tpu-vm "$@" --zone="$zone"; }

install() {
    tpu ssh "$slice" --worker=all --command="rm -rf graphcast-wheels" &&
        tpu scp --recurse "$wheels" "$slice:graphcast-wheels" --worker=all &&
        tpu scp "$experiment" "$slice:experiment.toml" --worker=all &&
        tpu ssh "$slice" --worker=all --command="python3 -m venv graphcast-env &&
            graphcast-env/bin/pip install --quiet --no-index --force-reinstall graphcast-wheels/*.whl"
}

train=$(printf '%q ' graphcast-env/bin/graphcast-ocean train experiment.toml --out "$run" "$@")
for ((restarts = 0; restarts <= MOST_RESTARTS; restarts++)); do
    status=1
    # A slice that was preempted comes back with empty disks.
    if install; then
        tpu ssh "$slice" --worker=all --command="$train" && exit 0 || status=$?
    elif ((restarts == 0)); then
        exit 1
    fi
    ((status != REFUSED)) || exit "$status"
    sleep "$PAUSE_SECONDS"
done
exit "$status"
