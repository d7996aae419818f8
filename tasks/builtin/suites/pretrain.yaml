about: what tells small checkpoints apart, with no generation
headline:
  about: the mean of the members' bits per byte of the gold text
  metric: [gold_bits_per_byte, bits_per_byte]
tasks:
  - "arc_*_cloze"
  - hellaswag_cloze
  - piqa_cloze
  - sciq
  - mmlu_cloze
  - {task: lambada, k: 0}
  - wikitext2
  - task: [gsm8k_bpb, math500_bpb, humaneval_bpb, mbpp_bpb]
