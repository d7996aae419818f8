# HumanEval (Chen et al. 2021). A base model continues the function, and a chat model is asked for all of it.
topic: code
gap: ""
data:
  hub: openai/openai_humaneval@7dce6050a7d6d172f3cc5c32aa97f52fa1a2e544
  local: humaneval
  test:
    file: openai_humaneval/test-00000-of-00001.parquet
    rows: 164
    mirror:
      url: https://raw.githubusercontent.com/openai/human-eval/6d43fb980f9fee3c892a914eda09951f772ad10d/data/HumanEval.jsonl.gz
      sha256: b796127e635a67f93fb35c04f4cb03cf06f38c8072ee7cee8833d7bee06979ef
prompt: "{{ prompt }}"
answer: "{{ canonical_solution }}"
contamination: "{{ prompt }}{{ canonical_solution }}"
tasks:
  humaneval:
    about: complete a Python function from its docstring (runs code)
    shape: generation
    stops: ["\nclass", "\ndef", "\n#", "\nif", "\nprint"]
    max_tokens: 1024
    scorer: humaneval
    metrics: [pass@1]
    chat:
      prompt: "Complete this function. Give all of it in one code block.\n\n```python\n{{ prompt | trim }}\n```"
      answer: "```python\n{{ (prompt + canonical_solution) | trim }}\n```"
      stops: []
      scorer: humaneval_chat
    harness: {scorer: humaneval_lm_eval}
  humaneval_bpb:
    about: the likelihood of HumanEval's solutions
    shape: completion
    metrics: [gold_bits_per_byte]
