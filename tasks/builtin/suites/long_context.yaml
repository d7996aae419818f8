about: RULER from 4k to 128k tokens, as far as the model's context goes
form: trained
headline: {metric: recall}
tasks: [ruler]
