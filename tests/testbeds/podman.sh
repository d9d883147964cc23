#!/usr/bin/env bash
# podman.sh COMMAND...: run the command with a podman of its own, and a network of loopback alone.
# Its containers can be given four GPUs that are made up, through CDI. Needs root.
set -euo pipefail

if [[ -z ${PODMAN_TESTBED:-} ]]; then
    PODMAN_TESTBED=$(mktemp -d)
    export PODMAN_TESTBED
    trap 'rm -rf "$PODMAN_TESTBED"' EXIT
    unshare --net --mount "$0" "$@"
    exit
fi

ip link set lo up
mkdir -p /var/run/cdi
mount -t tmpfs tmpfs /var/run/cdi
{
    printf 'cdiVersion: 0.5.0\nkind: nvidia.com/gpu\ndevices:\n'
    for gpu in 0 1 2 3; do
        echo "- {name: '$gpu', containerEdits: {env: [SHOW_GPU_$gpu=given]}}"
    done
} >/var/run/cdi/nvidia.yaml

export CONTAINERS_CONF=$PODMAN_TESTBED/containers.conf
export CONTAINERS_STORAGE_CONF=$PODMAN_TESTBED/storage.conf
export CONTAINERS_REGISTRIES_CONF=$PODMAN_TESTBED/registries.conf
# crun refuses hybrid cgroups, and podman's default limits may be above the machine's.
cat >"$CONTAINERS_CONF" <<END
[containers]
default_ulimits = ["nofile=1024:$(ulimit -Hn)", "nproc=4096:4096"]
[engine]
runtime = "runc"
tmp_dir = "$PODMAN_TESTBED/tmp"
events_logger = "none"
END
cat >"$CONTAINERS_STORAGE_CONF" <<END
[storage]
driver = "overlay"
graphroot = "$PODMAN_TESTBED/images"
runroot = "$PODMAN_TESTBED/run"
END
printf '[[registry]]\nlocation = "127.0.0.1:5000"\ninsecure = true\n' >"$CONTAINERS_REGISTRIES_CONF"

trap 'podman rm --all --force --time 0 >/dev/null' EXIT
"$@"
