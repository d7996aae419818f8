"""Benchmarks made of text: their frozen form, their demonstrations and their prompts."""
