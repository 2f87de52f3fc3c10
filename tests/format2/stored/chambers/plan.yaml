# What this run was planned with. To train otherwise, edit a copy and give it as --preset.
batch_size: 3
patch_size: [8, 32, 32]
widths: [4, 8, 16]
first_stride: 1
spatial_dims: 3
flat_levels: 2
image_size: 56
plane: axial
field_mm: 197.0
slice_mm: 7.0
two_looks: true
search_mm: 142.0
window_hu: null
shading_mm: 17.0
coil_shading: true
flips: horizontal
keep_largest: [1, 2, 3]
plausible_ml: [2.7, 40.0, 9.3, 140.0, 4.2, 62.0]
usual_scans: [3.9, 13.0, 1.9, 6.4, 1.9, 6.4, 38.0, 130.0, 99.0, 330.0, 110.0, 360.0]
mirror: horizontal
step_gigamacs: 2.8
rounds: 10
steps_per_round: 20
cpu_bfloat16: false
