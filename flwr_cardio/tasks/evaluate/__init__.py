"""Scoring a finished model on labelled patients, at one site or across several."""
