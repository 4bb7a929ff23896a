"""From documents to passages, an index of them, and the hits for a query."""
