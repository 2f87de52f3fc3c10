# For a laptop. The peripheral zone is thin, so the pixels are finer than the prostate bundle's: 1.1 mm.
image_size: 144
widths: [16, 32, 48, 64, 96]
rounds: 80
steps_per_round: 10
cpu_bfloat16: false
