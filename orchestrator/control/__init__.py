"""Creates a run, submits its jobs, follows and retries them, and concludes it."""
