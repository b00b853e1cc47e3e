"""Federated, homomorphically encrypted learning on cardiac cine MRI, and encrypted averaging for any Flower app."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flwr_cardio.plugin.final_model import load_arrays
    from flwr_cardio.plugin.mod import encryption_mod
    from flwr_cardio.plugin.strategy import EncryptedFedAvg

__version__ = "0.1.0"
__all__ = ["EncryptedFedAvg", "encryption_mod", "load_arrays"]

_MODULES = {"EncryptedFedAvg": "strategy", "encryption_mod": "mod", "load_arrays": "final_model"}


def __getattr__(name: str) -> object:
    """Flower is imported only for those who ask for the plugin."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.plugin.{_MODULES[name]}"), name)
