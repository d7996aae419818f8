"""TabuLa-8B's table benchmarks."""
