# RULER (Hsieh et al. 2024): the six tasks that need no download. ruler.py generates them.
about: find, trace and count things in texts of 4k to 128k tokens
topic: long context
note: six of RULER's 13 tasks, with the same texts for every model, so this is not its published average
shape: generation
data:
  local: ruler
  test: {file: ruler.json, prepare: ruler}
prompt: "{{ row | ruler_prompt }}"
answer: "{{ answers | join(', ') }}"
part: "{{ length // 1024 }}k"
contamination: "{{ key }} {{ answers | join(' ') }}"
stops: []
instance_max_tokens: "{{ {'vt': 30, 'cwe': 120, 'fwe': 50}.get(task, 128) }}"
scorer: ruler
metrics: [recall]
shard_size: 8
chat:
  prompt: "{{ row | ruler_prompt(false) }}"
  instance_max_tokens: null
