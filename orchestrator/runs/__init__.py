"""The run folder, and what its files add up to."""
