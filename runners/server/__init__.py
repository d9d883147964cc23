"""What reads a running server: its API, its metrics, its log and its GPUs."""
