"""Many runs: the gate, reuse, estimates and listings. Nothing here changes a run."""
