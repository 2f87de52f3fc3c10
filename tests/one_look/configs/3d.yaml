# A 3D network on patches of 16 slices, at full size. Its first two levels stay within each slice.
spatial_dims: 3
flat_levels: 2
network_def::spatial_dims: "@spatial_dims"
network_def::flat_levels: "@flat_levels"
neighbours: 0
patch_size: [16, 256, 256]
rounds: 200
batch_size: 2
inferer: {_target_: monai.inferers.SlidingWindowInferer, roi_size: "@patch_size", sw_batch_size: 2, overlap: 0.5, mode: gaussian}
+augmentation::transforms:
  - {_target_: transforms.RandomTilt, slices: 2, zoom: 1.2, prob: 0.3}
