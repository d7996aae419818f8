about: tests of a judge, against people's labels and against replies that should never pass
headline: {metric: agreement, without: judge_probes}
tasks: [evouna_tq, llmbar, judge_probes]
