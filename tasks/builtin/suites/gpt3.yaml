about: "13 benchmarks of the GPT-3 paper: PTB, LAMBADA, HellaSwag, StoryCloze, closed-book questions and WMT"
headline: {without: storycloze}  # most users lack it, and a mean compares only over the same members
tasks: [ptb, lambada, hellaswag, storycloze, nq, webqs, triviaqa, "wmt*"]
