"""Results and inputs in ROOT files, and results for HEPData."""
