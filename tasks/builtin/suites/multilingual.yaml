about: MGSM, Global-MMLU-Lite and a tenth of MMMLU
form: trained
tasks:
  - mgsm
  - global_mmlu_lite
  - {task: mmmlu, limit: 19659}
