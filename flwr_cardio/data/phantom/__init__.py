"""A seeded cine phantom: a beating two-ventricle heart in a chest, seen by scanners that differ by hospital."""

from flwr_cardio.data.phantom.patient import CLASSES, PhantomPatient, draw_patient
from flwr_cardio.data.phantom.scanner import Scanner, draw_scanner
from flwr_cardio.data.phantom.source import PhantomSource

__all__ = ["CLASSES", "PhantomPatient", "PhantomSource", "Scanner", "draw_patient", "draw_scanner"]
