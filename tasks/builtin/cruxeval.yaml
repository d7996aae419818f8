# CRUXEval (Gu et al. 2024), with its authors' sampling. The instruction and the two examples are model-written.
about: the input or the output of a short Python function (runs code)
topic: code
shape: generation
data:
  url: https://raw.githubusercontent.com/facebookresearch/cruxeval/190faf16d175b5847b0af05d937872b1fb395942/data
  local: cruxeval
  test: {file: cruxeval.jsonl, rows: 800, prepare: cruxeval}
header: |+
  Replace ?? with {{ "arguments" if wanted == "input" else "a literal value" }} so that the assertion holds. Give the whole assertion between [ANSWER] and [/ANSWER].

  [PYTHON]
  def f(items):
      return items[::2]
  assert {{ "f(??) == [4, 6]" if wanted == "input" else "f([4, 5, 6]) == ??" }}
  [/PYTHON]
  [ANSWER]
  assert f([4, 5, 6]) == [4, 6]
  [/ANSWER]

  [PYTHON]
  def f(word, times):
      return word.upper() * times
  assert {{ "f(??) == 'HAHA'" if wanted == "input" else "f('ha', 2) == ??" }}
  [/PYTHON]
  [ANSWER]
  assert f('ha', 2) == 'HAHA'
  [/ANSWER]

prompt: |
  [PYTHON]
  {{ code }}
  assert f({{ "??" if wanted == "input" else input }}) == {{ output if wanted == "input" else "??" }}
  [/PYTHON]
  [ANSWER]
gap: ""
answer: "assert f({{ input }}) == {{ output }}"
shown: "assert f({{ input }}) == {{ output }}\n[/ANSWER]"
part: "{{ wanted }}"
group: "{{ id }}"
contamination: "{{ code }}"
stops: ["[/ANSWER]"]
max_tokens: 128
temperature: 0.2
top_p: 0.95
samples: 10
scorer: cruxeval
metrics: [pass@1]
chat:
  prompt: |-
    [PYTHON]
    {{ code }}
    assert f({{ "??" if wanted == "input" else input }}) == {{ output if wanted == "input" else "??" }}
    [/PYTHON]
  shown: "[ANSWER]\nassert f({{ input }}) == {{ output }}\n[/ANSWER]"
  stops: []
  max_tokens: 2048
