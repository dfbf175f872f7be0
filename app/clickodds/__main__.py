from clickodds.cli import main

main()
