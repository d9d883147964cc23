"""What runs inside an allocation: start, wait until ready, measure, check, record."""
