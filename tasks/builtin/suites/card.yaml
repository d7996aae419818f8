about: what model cards report, with each model asked in the form that it was trained on
form: trained
tasks:
  - mmlu_pro
  - mmlu_redux
  - gpqa_diamond
  - bbh
  - gsm8k
  - math500
  - aime25
  - humanevalplus
  - mbppplus
  - livecodebench_2502_2505
  - ifeval
  - ifbench
  - mgsm
  - global_mmlu_lite
  - ruler
