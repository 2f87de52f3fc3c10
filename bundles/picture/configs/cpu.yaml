# For a laptop: the same recipe on smaller pictures, with a smaller network.
image_size: 128
widths: [16, 32, 48, 64, 96]
rounds: 160
steps_per_round: 10
