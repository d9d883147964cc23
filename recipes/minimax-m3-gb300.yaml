# Agentic replay on disaggregated GB300s. NIXL moves KV between workers, and Mooncake offloads it.
extends: [families/minimax-m3.yaml]
name: minimax-m3-gb300
thinking: true
placement: spread
router:
  type: dynamo
  version: 1.4.0.dev20260730
  install: true
  affinity: X-Dynamo-Session-ID
  args: {router-mode: least-loaded, router-session-affinity-ttl-secs: 1800}
  env:
    DYN_TCP_CONNECT_TIMEOUT: 120
    DYN_TOKENIZER: fastokens
    DYN_TOKENIZER_CACHE_BYTES: 8589934592
    PYTHONHASHSEED: 0
mooncake:
  config: {metadata_server: P2PHANDSHAKE, mode: embedded, enable_offload: true, protocol: rdma,
           global_segment_size: 200GB, local_buffer_size: 4GB, device_name: &nics "mlx5_0,mlx5_1,mlx5_2,mlx5_3"}
args:
  attention-config: {backend: FLASHINFER, use_trtllm_attention: true, indexer_kv_dtype: fp8}
  enable-cumem-allocator: true
  enable-prefix-caching: true
  gpu-memory-utilization: 0.9
  kv-transfer-config: {kv_connector: MultiConnector, kv_role: kv_both}
  max-cudagraph-capture-size: 512
  max-num-batched-tokens: 16384
  no-enable-flashinfer-autotune: true
  request-plane: tcp
  speculative-config:
    {method: eagle3, model: Inferact/MiniMax-M3-EAGLE3-GQA, num_speculative_tokens: 3, attention_backend: FLASH_ATTN}
env:
  DYN_TCP_CONNECT_TIMEOUT: 120
  HF_HUB_CACHE: &cache /hf_hub_cache
  HUGGINGFACE_HUB_CACHE: *cache
  TRANSFORMERS_CACHE: *cache
  MC_ENABLE_DEST_DEVICE_AFFINITY: 1
  MC_STORE_CLIENT_METRIC: 1
  MC_STORE_CLIENT_METRIC_INTERVAL: 5
  MC_TE_METRIC: 0
  NCCL_CUMEM_ENABLE: 1
  NCCL_IB_HCA: *nics
  NCCL_MNNVL_ENABLE: 1
  NCCL_NVLS_ENABLE: 1
  PYTHONHASHSEED: 0
  UCX_CUDA_IPC_ENABLE_MNNVL: y
  UCX_MEMTYPE_CACHE: n
  UCX_MODULE_DIR: /usr/local/lib/python3.12/dist-packages/nixl_cu13.libs/ucx
  UCX_RNDV_PIPELINE_ERROR_HANDLING: y
  VLLM_ALLREDUCE_USE_SYMM_MEM: 0
  VLLM_MOONCAKE_LOAD_RECV_THREADS: 20
  VLLM_USE_NCCL_SYMM_MEM: 0
roles:
  prefill:
    env: {VLLM_FLASHINFER_ALLREDUCE_BACKEND: trtllm}
    args:
      kv-transfer-config:
        kv_load_failure_policy: recompute
        kv_connector_extra_config:
          connectors:
            - &nixl
              kv_connector: NixlConnector
              kv_role: kv_both
              kv_connector_extra_config: {backends: [UCX], enforce_handshake_compat: false, read_validation_timeout: 30.0}
            - {kv_connector: MooncakeStoreConnector, kv_role: kv_both, kv_connector_extra_config: {lookup_async: true}}
  decode:
    env: {VLLM_FLASHINFER_ALLREDUCE_BACKEND: mnnvl}
    args:
      attention-config: {minimax_m3_msa_decode_backend: cutlass}
      max-num-seqs: 1024
      kv-transfer-config:
        kv_load_failure_policy: fail
        kv_connector_extra_config:
          connectors:
            - *nixl
            - {kv_connector: MooncakeStoreConnector, kv_role: kv_consumer, kv_connector_extra_config: {enable_lookup: false}}
workloads:
  agentic: {type: replay, dataset: semianalysis_cc_traces_weka_062126, duration: 1h, start: together}
topologies:
  - shape: 1p1d
    prefill: {tp: 4, ep: true, args: &experts {all2all-backend: flashinfer_nvlink_one_sided}}
    decode: {tp: 4}
    concurrency: 1
  - {shape: 1p1d, prefill: {tp: 2}, decode: {tp: 4}, concurrency: [20, 24], router: {replicas: 2}}
  - {shape: 1p3d, prefill: {dp: 4, ep: true, args: *experts}, decode: {tp: 4}, concurrency: 24, router: {replicas: 2}}
  - {shape: 1p3d, tp: 2, concurrency: 48, router: {replicas: 4}}
  - {shape: 2p5d, tp: 2, concurrency: 120, router: {replicas: 5}}
waive:
  context-unset: The traces are meant to use the model's whole context.
