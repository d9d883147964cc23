# An example to copy.
backend: slurm
hardware: ascend
gpus_per_node: 8
partition: npu
gres: npu
device_variable: ASCEND_RT_VISIBLE_DEVICES
interface: eth0
models: {MiniMaxAI/MiniMax-M2.5: /data/models/MiniMax-M2.5}
