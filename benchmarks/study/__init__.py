"""The experiments behind docs/results.md. Each run's scores are kept in the repository, so none is trained twice."""
