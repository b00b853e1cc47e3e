"""Back to the hospital's viewer: contours as DICOM SEG and measurements as a structured report."""
