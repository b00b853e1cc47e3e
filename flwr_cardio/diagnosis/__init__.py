"""From one study to its measurements, a decision and explanations."""
