"""The ClientApp for `flwr run .`, from the installed package."""

from flwr_cardio.federation import client_app

app = client_app.app
