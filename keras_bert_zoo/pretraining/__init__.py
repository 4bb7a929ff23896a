"""From a corpus to documents, instances and records; and masking."""
