"""The bridge to lm-evaluation-harness, which builds a task's requests and scores its responses.

`benchmark` finds tasks without importing lm-eval, `building` freezes one in a child process, `asking` runs in the
model's process, and `scoring` in the scorer's. Only `building` and `scoring` lead to an import of lm-eval.
"""
