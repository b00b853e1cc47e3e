"""Diagnosis from cine MRI."""
