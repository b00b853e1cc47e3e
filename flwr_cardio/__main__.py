from flwr_cardio.cli.main import main

main()
