"""A Job for the coordinator, and a pod for each process, owned by that Job."""
