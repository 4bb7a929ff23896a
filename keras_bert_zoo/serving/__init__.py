"""The export, the server's files and the check of an export."""
