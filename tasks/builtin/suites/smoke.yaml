about: a small sample of each shape of task, with no download
tasks: ["smoke_*"]
