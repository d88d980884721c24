from nasq.cli.main import main

main()
