from evalq.cli.main import main

main()
