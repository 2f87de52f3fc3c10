# For a laptop: a small budget for each step.
step_gigamacs: 3.2
total_steps: 3600
enhance_steps: 2
