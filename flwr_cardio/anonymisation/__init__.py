"""What a hospital removes or blurs before its data are used: in tables, covariates, DICOM files and faces."""
