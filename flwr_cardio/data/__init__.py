"""Studies, their readers, cohorts, patient-level splits and the phantom."""
