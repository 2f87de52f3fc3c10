extends: volume/configs/cpu.yaml
spatial_dims: 3
