"""The Python API for reading and managing results, and for looking at benchmarks."""
