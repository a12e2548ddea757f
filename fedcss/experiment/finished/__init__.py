"""What is done with a finished run: reports, audits, predictions and exports."""
