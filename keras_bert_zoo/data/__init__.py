"""Files and public benchmarks to examples, and examples to batches."""
