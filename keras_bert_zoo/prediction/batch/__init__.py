"""`bert-zoo predict` on many rows: into one file, or into parts, here or on Apache Beam."""
