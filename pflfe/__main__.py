from pflfe.cli import main

main()
