"""What is declared, and needs no TensorFlow: shapes, vocabularies, settings, tasks, options."""
