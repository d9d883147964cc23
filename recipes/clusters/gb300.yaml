# An example to copy: one NVL72 rack, whose nodes are Arm.
backend: slurm
hardware: gb300
gpus_per_node: 4
nodes: 18
partition: gb300
container: pyxis
arch: aarch64
sbatch: {cpus-per-task: 72}
srun: {container-remap-root: true}
mounts: ["/scratch/hf_hub_cache:/hf_hub_cache"]
models: {nvidia/MiniMax-M3-NVFP4: /scratch/models/MiniMax-M3-NVFP4}
