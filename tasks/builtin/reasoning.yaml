# Questions that a model answers after a chain of thought, as its subject's worked examples show.
topic: reasoning
shape: generation
demonstrations: {draw: first, same_part: true}
normalize: {accuracy_normalized: null}
chat: {stops: []}
harness: {metrics: [exact_match]}
tasks:
  mmlu_pro:  # Wang et al. 2024
    about: exam questions with up to ten options, in 14 subjects
    data:
      hub: TIGER-Lab/MMLU-Pro@b189ec765aa7ed75c8acfea42df31fdae71f97be
      local: mmlu_pro
      test: {file: data/test-00000-of-00001.parquet, rows: 12032}
      demonstrations: {file: data/validation-00000-of-00001.parquet, rows: 70}
    variables: {offered: "{{ options | reject('eq', 'N/A') }}"}  # the examples are padded to ten options
    header: "The following are multiple choice questions (with answers) about {{ category }}. Think step by step and \
      then finish your answer with \"the answer is (X)\" where X is the correct letter choice.\n"
    prompt: |-
      Question:
      {{ question }}
      Options:
      {% for option in offered %}{{ "ABCDEFGHIJ"[loop.index0] }}. {{ option | trim }}
      {% endfor %}Answer: Let's think step by step.
    answer: "{{ answer }}"
    shown: "{{ cot_content.replace(\"A: Let's think step by step. \", '') }}"
    part: "{{ category }}"
    contamination: "{{ question }}"
    stops: ["Question:"]
    max_tokens: 2048
    extract: letter
    k: [5]
    harness:
      variables: {offered: "{{ options }}"}
      extract: null
      match: {pattern: 'answer is \(?([A-J])\)?', take: first}
  bbh:  # Suzgun et al. 2022. The score is a mean over rows, as in lm-eval.
    about: 27 hard tasks of BIG-bench
    data:
      url: https://raw.githubusercontent.com/suzgunmirac/BIG-Bench-Hard/9ee07bd481feebf959a6b59d61ea57bdcf30964d
      local: bbh
      test: {file: bbh/*.json, format: bbh, rows: 6511, prepare: bbh}
      demonstrations: {file: cot-prompts/*.txt, format: bbh, rows: 81, prepare: bbh}
    header: "{{ description }}\n\n"
    prompt: "Q: {{ input }}\nA: Let's think step by step."
    gap: "\n"
    answer: "{{ target }}"
    shown: "{{ target.removeprefix(\"Let's think step by step.\") | trim }}"
    part: "{{ subject }}"
    contamination: "{{ input }}"
    stops: ["\nQ:"]
    max_tokens: 1024
    extract: text
    k: [3]
    chat:
      prompt: "Q: {{ input }}\n\nThink step by step, and end with \"So the answer is X.\""
    harness:
      prompt: "Q: {{ input }}\nA: Let's think step by step.\n"
      gap: ""
      stops: ["</s>", "Q", "\n\n"]
      extract: null
      match: {pattern: '(?<=the answer is )(.*)(?=.)', take: first}
