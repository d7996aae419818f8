"""The built-in text benchmarks: task files of the form that users write (docs/guides/own-tasks.md)."""
