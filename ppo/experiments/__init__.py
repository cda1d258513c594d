"""Many runs at once: seeds, sweeps and reports."""
