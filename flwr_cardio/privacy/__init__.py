"""Patient-level differential privacy: accounting, the ledger, and the noisy gradient."""
