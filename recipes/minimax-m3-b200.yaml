extends: [families/minimax-m3.yaml]
name: minimax-m3-b200
args:
  attention-config.indexer_kv_dtype: fp8
  enable-prefix-caching: false
  gpu-memory-utilization: 0.95
  max-cudagraph-capture-size: 2048
  max-num-batched-tokens: ${isl * 2}
workloads:
  8k1k: {type: fixed, isl: 8192, osl: 1024, range_ratio: 0.8, start: together}
topologies:
  - {shape: agg, tp: 8, concurrency: 1..4}
  - {shape: agg, tp: 4, concurrency: [1..4, 256..1024]}
  - {shape: agg, tp: 2, concurrency: 1..128}
  - {shape: agg, dp: 4, ep: true, concurrency: 256..1024}
overrides:
  - when: {concurrency: {below: 64}}
    args: {enable-chunked-prefill: false, attention-config.minimax_m3_msa_decode_backend: cutlass}
