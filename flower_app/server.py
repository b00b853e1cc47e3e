"""The ServerApp for `flwr run .`, from the installed package."""

from flwr_cardio.federation import server_app

app = server_app.app
