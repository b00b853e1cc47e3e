"""Removing the face from a head volume."""
