"""The HTTP server of `bert-zoo serve`: its protocols, its batching, its versions and its page."""
