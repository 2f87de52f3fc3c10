# For a laptop: the same recipe on smaller images, with a smaller network.
image_size: 96
widths: [16, 32, 48, 64, 96]
rounds: 80
steps_per_round: 10
cpu_bfloat16: false  # a network this small gains little
