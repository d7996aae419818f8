# Open answers that a judge grades.
topic: judged
tasks:
  simpleqa:  # Wei et al. 2024
    about: short questions of fact (needs --judge)
    data:
      url: https://openaipublic.blob.core.windows.net/simple-evals
      local: simpleqa
      test: {file: simple_qa_test_set.csv, rows: 4326}
    messages: "{{ [{'role': 'user', 'content': problem}] }}"
    judge: {reference: "{{ answer }}", abstain: true}

  hle:  # Phan et al. 2025. Its authors ask that its rows not be shown.
    about: Humanity's Last Exam, without the questions that have an image (needs --judge)
    private: true
    data:
      hub: cais/hle@5a81a4c7271a2a2a312b9a690f0c2fde837e4c29
      local: hle
      test: {file: data/test-00000-of-00001.parquet, rows: 2500}
    where: "{{ not image }}"
    system: Explain your reasoning. Then give your answer after "Answer:", and your confidence in percent after "Confidence:".
    messages: "{{ [{'role': 'user', 'content': question}] }}"
    part: "{{ category }}"
    max_tokens: 16384
    judge: {reference: "{{ answer }}"}

  arena_hard_v2:  # Li et al. 2024
    about: hard and creative prompts, against a baseline's answers (needs --judge)
    note: the plain win rate, without the leaderboard's weights for strong preferences and its control for style
    data:
      url: https://raw.githubusercontent.com/lmarena/arena-hard-auto/196f6b826783b3da7310e361a805fa36f0be83f3/data/arena-hard-v2.0
      local: arena_hard_v2
      test: {file: question.jsonl, format: arena_hard, rows: 750}
    messages: "{{ [{'role': 'user', 'content': prompt}] }}"
    part: "{{ category }}"
    max_tokens: 8192
    judge: {baseline: "{{ baseline }}", max_tokens: 2048}
