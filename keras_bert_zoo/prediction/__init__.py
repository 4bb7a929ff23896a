"""Gets predictions from a model, an ensemble, an export or a server, and writes them."""
