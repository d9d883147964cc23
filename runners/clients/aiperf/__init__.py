"""aiperf: its command for a point, and what its files say of the load."""
