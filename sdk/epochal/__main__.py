from epochal.cli import main

main()
