# The recipe is 3D as it stands. This takes the place of the base's preset.
spatial_dims: 3
