"""Federated, homomorphically encrypted learning on cardiac cine MRI."""

__version__ = "0.1.0"
