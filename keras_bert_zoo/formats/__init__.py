"""The named models, and each weight format to and from a config and named arrays."""
