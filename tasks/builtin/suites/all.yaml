about: the suites gpt3 and tabular; it holds no MMLU, maths or code
headline: {without: storycloze}
tasks: [suite: gpt3, suite: tabular]
