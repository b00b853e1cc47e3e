"""k-anonymity and l-diversity for tables, and the risk and loss that remain."""
