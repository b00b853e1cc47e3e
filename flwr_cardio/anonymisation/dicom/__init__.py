"""De-identification of DICOM exports by the basic profile of PS3.15, annex E."""
