# Competition mathematics. The score is the mean over samples, which cards call pass@1.
topic: maths
shape: generation
variables: {question: "{{ problem }}"}
prompt: "Problem:\n{{ question }}\n\nReason step by step, and put your final answer in \\boxed{}.\n\nSolution:"
answer: "{{ answer }}"
contamination: "{{ question }}"
extract: number
normalize: {accuracy_normalized: null}
stops: ["Problem:"]
max_tokens: 2048
temperature: 0.6
top_p: 0.95
samples: 8
shard_size: 4
chat:
  prompt: "{{ question }}\n\nReason step by step, and put your final answer in \\boxed{}."
  stops: []
  max_tokens: 32768
tasks:
  aime24:
    about: the American Invitational Mathematics Examination of 2024
    data:
      hub: Maxwell-Jia/AIME_2024@8d88b2876a82a080e2f172cc9b25d0d9d2cb4792
      local: aime24
      test: {file: aime_2024_problems.parquet, rows: 30}
    variables: {question: "{{ Problem }}"}
    answer: "{{ Answer }}"
  aime25:
    about: the American Invitational Mathematics Examination of 2025
    data:
      hub: math-ai/aime25@563bb8404243c5f09de6ec262f2db674fe5bce9b
      local: aime25
      test: {file: test.jsonl, rows: 30}
  aime26:
    about: the American Invitational Mathematics Examination of 2026
    data:
      hub: math-ai/aime26@79037aebdb6580008fb960d17cb21fd3099083e3
      local: aime26
      test: {file: aime2026.jsonl, rows: 30}
  hmmt_feb25:
    about: the Harvard-MIT Mathematics Tournament of February 2025
    data:
      hub: MathArena/hmmt_feb_2025
      local: hmmt_feb25
      test: {file: data/train-*.parquet, rows: 30}
    extract: expression
  hmmt_nov25:
    about: the Harvard-MIT Mathematics Tournament of November 2025
    data:
      hub: MathArena/hmmt_nov_2025
      local: hmmt_nov25
      test: {file: data/train-*.parquet, rows: 30}
    extract: expression
  hmmt_feb26:
    about: the Harvard-MIT Mathematics Tournament of February 2026
    data:
      hub: MathArena/hmmt_feb_2026@02fba4f74d8e68e73e66a02d540fd979c05c274c
      local: hmmt_feb26
      test: {file: data/train-00000-of-00001.parquet, rows: 33}
    extract: expression
