"""Task files and suite files, in YAML: the one way to define a text benchmark, built in or the user's own."""
