"""Where jobs run: submit, poll and cancel a job; start and stop a process on a node."""
