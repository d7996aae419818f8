about: a short part of the suite all, for every checkpoint of a training run
limit: 1024
tasks:
  - {task: ptb, k: 0}
  - {task: lambada, k: 0}
  - {task: hellaswag, k: [0, 5]}
  - {task: nq, k: 5}
  - {task: triviaqa, k: 5}
  - {task: wmt14_fr_en, k: 5}
  - {task: wmt16_en_de, k: 5}
  - nightly_tables
