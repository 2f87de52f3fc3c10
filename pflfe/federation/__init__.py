"""The site, the round loop, aggregation, checkpoints and the run's folder."""
