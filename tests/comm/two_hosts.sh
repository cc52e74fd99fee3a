#!/usr/bin/env bash
# Run `meshdp prep IN OUT --json` under torchrun on two hosts: network namespaces that this script
# makes and joins with a veth pair. Needs root and iproute2.
set -euo pipefail
python=${PYTHON:-python}
hosts=("meshdp-$$-0" "meshdp-$$-1")
trap 'for host in "${hosts[@]}"; do ip netns delete "$host" || true; done' EXIT

for host in "${hosts[@]}"; do ip netns add "$host"; done
ip link add eth0 netns "${hosts[0]}" type veth peer name eth0 netns "${hosts[1]}"
for node in 0 1; do
    ip -n "${hosts[node]}" address add "192.0.2.$((node + 1))/24" dev eth0
    ip -n "${hosts[node]}" link set eth0 up
    ip -n "${hosts[node]}" link set lo up
done

jobs=()
for node in 0 1; do
    GLOO_SOCKET_IFNAME=eth0 ip netns exec "${hosts[node]}" timeout 300 \
        "$python" -m torch.distributed.run --nnodes 2 --node-rank "$node" --nproc-per-node 2 \
        --master-addr 192.0.2.1 --master-port 29500 -m meshdp prep "$1" "$2" --json &
    jobs+=($!)
done
status=0
for job in "${jobs[@]}"; do wait "$job" || status=$?; done
exit "$status"
