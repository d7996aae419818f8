about: the suite gpt3 and the paper's 38 other benchmarks
headline: {without: storycloze}
tasks: [
  suite: gpt3,
  wsc273, winogrande, piqa, arc_easy, arc_challenge, openbookqa, coqa, drop, quac, squad2, "race_*",
  boolq, cb, copa, rte, wic, wsc, multirc, record, "anli_*", "arithmetic_*",
  cycle_letters, "anagrams*", random_insertion, reversed_words,
]
