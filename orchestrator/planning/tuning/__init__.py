"""What a tuning may change in a server, and the jobs of the servers that it makes."""
