# ARC (Clark et al. 2018), prompted as lm-eval's arc_easy. For the harder set, write ARC-Challenge in both paths.
about: grade-school science questions
shape: choice
data:
  hub: allenai/ai2_arc@210d026faf9955653af8916fad021475a3f00453
  test: ARC-Easy/test-*.parquet
  demonstrations: ARC-Easy/train-*.parquet
prompt: "Question: {{ question }}\nAnswer:"
choices: "{{ choices.text }}"
answer_index: "{{ choices.label.index(answerKey) }}"
metrics: [acc_norm, acc]
