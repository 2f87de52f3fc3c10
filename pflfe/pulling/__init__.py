"""`pflfe pull`: find a cohort in a PACS, and fetch the series that a task can need. It loads no torch."""
