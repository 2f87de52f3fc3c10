# For a laptop: a small budget for each step.
step_gigamacs: 2.8
total_steps: 3600
