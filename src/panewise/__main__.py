from panewise.cli.main import main

main()
