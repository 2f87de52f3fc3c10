# The preset cpu, with a 3D network whatever the plan would choose.
spatial_dims: 3
step_gigamacs: 2.8
rounds: 32
steps_per_round: 10
cpu_bfloat16: false  # so that every processor computes alike
