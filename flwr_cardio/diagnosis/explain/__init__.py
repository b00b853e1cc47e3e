"""Why the classifier answered as it did: by measure, by region, by typical heart and by similar patient."""
