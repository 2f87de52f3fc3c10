# A 3D network, whatever the plan would choose.
spatial_dims: 3
