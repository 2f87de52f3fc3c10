# For a laptop: a smaller budget for each step, and fewer of them.
step_gigamacs: 2.8
rounds: 32
steps_per_round: 10
cpu_bfloat16: false  # so that every processor computes alike
