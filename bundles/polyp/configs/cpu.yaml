# For a laptop: the same network, on smaller pictures and for fewer rounds.
image_size: 224
rounds: 32
enhance_steps: 2
validate_every: 16
