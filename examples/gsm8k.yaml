# GSM8K (Cobbe et al. 2021), prompted as lm-eval's gsm8k. The model reasons first; a pattern finds its number.
# exact_match is lm-eval's strict-match, and flexible_match its flexible-extract.
about: grade-school arithmetic problems
shape: generation
data:
  hub: openai/gsm8k
  test: main/test-*.parquet
  demonstrations: main/train-*.parquet
prompt: "Question: {{ question }}\nAnswer:"
shown: "{{ answer }}"
answer: "{{ answer.split('#### ')[-1] }}"
stops: ["Question:", "</s>", "<|im_end|>"]
match:
  pattern: '#### (-?[0-9.,]+)'
  ignore: &decoration [',', '\$', '\.$']
flexible_match:
  pattern: '(-?[$0-9.,]{2,})|(-?[0-9]+)'
  take: last
  ignore: *decoration
metrics: [exact_match, flexible_match]
k: [5]
