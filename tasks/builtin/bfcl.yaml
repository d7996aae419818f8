# BFCL v4 (Patil et al. 2025): its single-turn categories in Python, and irrelevance.
about: tool calls in five single-turn categories of BFCL
topic: tools
note: single-turn categories only, so this is not the total of BFCL's leaderboard
data:
  url: https://raw.githubusercontent.com/ShishirPatil/gorilla/6ea57973c7a6097fd7c5915698c54c17c5b1b6c8/berkeley-function-call-leaderboard/bfcl_eval/data
  local: bfcl
  test: {file: BFCL_v4_*.json, format: bfcl, rows: 1240, prepare: bfcl}
messages: "{{ messages }}"
tools: "{{ tools }}"
calls: "{{ ground_truth }}"
part: "{{ category }}"
max_tokens: 1024
normalize: {accuracy_normalized: null}
