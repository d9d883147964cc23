"""From a recipe's workloads and tasks to loads, with their files read and checked."""
