"""Starts a job's server, and watches over it."""
