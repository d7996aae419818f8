from evalq.processes import pool as process_pool  # noqa: F401
