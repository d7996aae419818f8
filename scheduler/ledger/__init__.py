"""The SQL ledger. Every change of state is one function and one transaction."""
