"""Files of srt-slurm and InferenceX, translated into native documents that keep their lines."""
