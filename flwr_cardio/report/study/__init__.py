"""What a study publishes: Table 1, results and the model card, as pages, CSV tables and SVG figures."""
