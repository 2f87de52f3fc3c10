# A 3D network for a laptop, on patches of 16 slices. Its first level stays within each slice.
spatial_dims: 3
flat_levels: 1
network_def::spatial_dims: "@spatial_dims"
network_def::flat_levels: "@flat_levels"
neighbours: 0
patch_size: [16, 64, 64]
image_size: 96
widths: [16, 32, 48, 64, 96]
rounds: 80
steps_per_round: 10
cpu_bfloat16: false
batch_size: 2
inferer: {_target_: monai.inferers.SlidingWindowInferer, roi_size: "@patch_size", sw_batch_size: 2, overlap: 0.5, mode: gaussian}
+augmentation::transforms:
  - {_target_: transforms.RandomTilt, slices: 2, zoom: 1.2, prob: 0.3}
