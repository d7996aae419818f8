# HumanEval+ and MBPP+ (Liu et al. 2023): the same problems, with many more tests.
topic: code
shape: generation
gap: ""
max_tokens: 1024
metrics: [pass@1]
shard_size: 16
tasks:
  humanevalplus:
    about: HumanEval with many more tests (runs code)
    data:
      hub: evalplus/humanevalplus@d32357cf319e50e9c8d8dab5ea876c72b0fd321b
      local: humanevalplus
      test: {file: test.jsonl, rows: 164, prepare: humanevalplus}
    prompt: "{{ prompt }}"
    answer: "{{ canonical_solution }}"
    contamination: "{{ prompt }}{{ canonical_solution }}"
    stops: ["\nclass", "\ndef", "\n#", "\nif", "\nprint"]
    scorer: humaneval
    chat:
      prompt: "Complete this function. Give all of it in one code block.\n\n```python\n{{ prompt | trim }}\n```"
      answer: "```python\n{{ (prompt + canonical_solution) | trim }}\n```"
      stops: []
      scorer: humaneval_chat
  mbppplus:
    about: 378 of MBPP's problems with many more tests (runs code)
    data:
      hub: evalplus/mbppplus@b2d74c91837c3f2a20c1299ae98133cbe7cfa077
      local: mbppplus
      test: {file: data/test-00000-of-00001-d5781c9c51e02795.parquet, rows: 378, prepare: mbppplus}
    prompt: "\"\"\"\n{{ text }}\n{{ example }}\n\"\"\"\n"
    answer: "{{ code | trim }}"
    contamination: "{{ text }}"
    stops: ["\n\"\"\"", "\nassert", "\nif __name__", "\nprint("]
    scorer: mbpp
    chat:
      prompt: "{{ text }} Give the code in one code block. It should pass this test:\n\n```python\n{{ example }}\n```"
      answer: "```python\n{{ code | trim }}\n```"
      stops: []
