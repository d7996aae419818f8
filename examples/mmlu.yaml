# MMLU (Hendrycks et al. 2021), prompted as lm-eval's mmlu, with a score for each subject.
about: exam questions in 57 subjects
shape: choice
data:
  hub: cais/mmlu@c30699e8356da336a370243923dbaf21066bb9fe
  test: all/test-*.parquet
  demonstrations: all/dev-*.parquet
header: "The following are multiple choice questions (with answers) about {{ subject | replace('_', ' ') }}.\n\n"
prompt: |-
  {{ question | trim }}
  A. {{ choices[0] }}
  B. {{ choices[1] }}
  C. {{ choices[2] }}
  D. {{ choices[3] }}
  Answer:
choices: [A, B, C, D]
answer_index: "{{ answer }}"
part: "{{ subject }}"
metrics: [acc]
k: [5]
demonstrations:
  draw: first
  same_part: true
