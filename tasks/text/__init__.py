"""GPT-3's text benchmarks."""
