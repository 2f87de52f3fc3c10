# The preset cpu, with a 3D network whatever the plan would choose.
spatial_dims: 3
step_gigamacs: 3.2
total_steps: 3600
