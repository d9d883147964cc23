"""Jobs as Slurm allocations, and their processes as `srun` steps."""
