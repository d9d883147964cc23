"""Takes a run to its end: submits, follows and retries its jobs, and steers its searches."""
