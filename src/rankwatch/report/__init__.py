"""What the commands tell of jobs, nodes and recorded runs, as text, tables and pages."""
