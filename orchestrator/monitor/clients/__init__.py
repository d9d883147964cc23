"""Runs the clients of a job's points, and follows their requests."""
