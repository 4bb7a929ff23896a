"""Users' files and benchmarks, to examples."""
