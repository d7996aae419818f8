# Questions with four lettered options. A base model is scored by the likelihood of the letter. A chat model reasons,
# and ends with its letter.
shape: choice
variables:
  asked: |-
    {{ question | trim }}
    A. {{ options[0] }}
    B. {{ options[1] }}
    C. {{ options[2] }}
    D. {{ options[3] }}
prompt: "{{ asked }}\nAnswer:"
choices: [A, B, C, D]
answer: "{{ letter }}"
contamination: "{{ question }}"
chat:
  shape: generation
  header: null
  choices: null
  prompt: "{{ asked }}\n\nThink step by step. End with a line of the form \"Answer: X\", where X is A, B, C or D."
  shown: "Answer: {{ letter }}"
  extract: letter
  normalize: {accuracy_normalized: null}
  stops: []
  max_tokens: 2048
tasks:
  gpqa_diamond:  # Rein et al. 2023. Its authors ask that its rows not be shown.
    about: graduate-level questions in biology, physics and chemistry (gated; needs HF_TOKEN)
    topic: reasoning
    private: true
    data:
      hub: Idavidrein/gpqa
      local: gpqa_diamond
      test: {file: gpqa_diamond.csv, rows: 198, prepare: gpqa}
    variables: {letter: "{{ 'ABCD'[right] }}"}
    part: "{{ domain }}"
    shard_size: 16
    chat: {max_tokens: 32768, temperature: 0.6, top_p: 0.95, samples: 4}
  mmlu_redux:  # Gema et al. 2024. As in lm-eval, only the rows without an error count.
    about: the questions of MMLU in which annotators found no error, of 100 in each subject
    topic: knowledge
    data:
      hub: edinburgh-dawg/mmlu-redux-2.0
      local: mmlu_redux
      test: {file: "*/data-00000-of-00001.arrow", format: mmlu_redux, rows: 5700}
      demonstrations:
        hub: cais/mmlu@c30699e8356da336a370243923dbaf21066bb9fe
        file: all/dev-00000-of-00001.parquet
        rows: 285
    where: "{{ error_type | default('ok') | trim | lower == 'ok' }}"
    variables: {options: "{{ choices }}", letter: "{{ 'ABCD'[answer] }}"}
    header: "The following are multiple choice questions (with answers) about {{ subject | replace('_', ' ') }}.\n\n"
    part: "{{ subject }}"
    demonstrations: {draw: first, same_part: true}
  mmmlu:  # OpenAI's translations. They have no dev split, so demonstrations are other test rows.
    about: MMLU in 14 languages
    topic: languages
    data:
      hub: openai/MMMLU@325a01dc3e173cac1578df94120499aaca2e2504
      local: mmmlu
      test: {file: test/mmlu_*.csv, format: mmmlu, rows: 196588, prepare: mmmlu}
    variables: &columns {options: "{{ [option_a, option_b, option_c, option_d] }}", letter: "{{ answer }}"}
    part: "{{ language }}"
    group: "{{ sample_id }}"
    demonstrations: {same_part: true}
    chat: &translated {extract: null, scorer: translated_letter, metrics: [accuracy]}
  global_mmlu_lite:  # Singh et al. 2024, in the 15 languages of its first release
    about: 400 questions of MMLU in each of 15 languages
    topic: languages
    data:
      hub: CohereLabs/Global-MMLU-Lite@36c2fd756f19ccf13a9a96c8e53ccecc02192b8b
      local: global_mmlu_lite
      test: {file: "*/test-*.parquet", format: global_mmlu, rows: 6000}
      demonstrations: {file: "*/dev-*.parquet", format: global_mmlu}
    variables: *columns
    part: "{{ language }}"
    group: "{{ sample_id }}"
    demonstrations: {same_part: true}
    chat: *translated
