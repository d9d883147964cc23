"""What is stored: the plan, ids, coordinates, faults, and the tables of metrics and names."""
