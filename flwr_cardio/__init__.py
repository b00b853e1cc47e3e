"""Federated, homomorphically encrypted learning on cardiac cine MRI, and encrypted averaging for any Flower app.

Each command has a function of its name here. Those of `site` and `consortium` are in `flwr_cardio.api.site` and
`flwr_cardio.api.consortium`.
"""

import lazy_loader

__version__ = "0.2.0"
# The names are listed in __init__.pyi. Each is imported when it is first used, since torch and Flower take seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
