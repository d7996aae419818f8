"""What text and table benchmarks share in asking: demonstrations, chat formats, decoding and outputs."""
