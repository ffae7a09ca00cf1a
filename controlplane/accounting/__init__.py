"""What work has used: the records of finished jobs, and reports from the daily totals."""
