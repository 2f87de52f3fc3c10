# The recipe is 3D as it stands.
spatial_dims: 3
