"""What `run_aiperf.py` changes inside aiperf. These run only in its processes."""
