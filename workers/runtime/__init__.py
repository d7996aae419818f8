"""The supervisor, its workers, and the lanes that take shards from claim to commit."""
