from nextstop.cli.app import main

main()
