# One worker over two nodes of eight NPUs, in the vLLM that is installed on them.
extends: [families/minimax-m2.5.yaml]
name: minimax-m2.5-ascend
args:
  additional-config: {enable_cpu_binding: true}
  async-scheduling: true
  compilation-config: {cudagraph_mode: FULL_DECODE_ONLY}
  enable-chunked-prefill: true
  enable-prefix-caching: true
  gpu-memory-utilization: 0.92
  max-num-batched-tokens: 65536
  max-num-seqs: 128
  mm-processor-cache-type: shm
env:
  GLOO_SOCKET_IFNAME: ${interface}
  HCCL_SOCKET_IFNAME: ${interface}
  TP_SOCKET_IFNAME: ${interface}
  HCCL_IF_IP: ${host}
  HCCL_BUFFSIZE: 1024
  HCCL_CONNECT_TIMEOUT: 7200
  HCCL_INTRA_PCIE_ENABLE: 1
  HCCL_INTRA_ROCE_ENABLE: 0
  HCCL_OP_EXPANSION_MODE: AIV
  OMP_NUM_THREADS: 100
  OMP_PROC_BIND: false
  PYTORCH_NPU_ALLOC_CONF: expandable_segments:True
  VLLM_ASCEND_ENABLE_FLASHCOMM1: 1
  VLLM_USE_V1: 1
workloads:
  agentic: {type: replay, dataset: semianalysis_cc_traces_weka_062126, duration: 1h, max_context: 196608, start: together}
topologies:
  - {shape: agg, tp: 8, dp: 2, ep: true, concurrency: 8..64}
