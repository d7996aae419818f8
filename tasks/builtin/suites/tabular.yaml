about: the five suites of tables on which TabuLa-8B was evaluated
tasks: [unipredict, grinsztajn, amlb, openml_cc18, openml_ctr23]
