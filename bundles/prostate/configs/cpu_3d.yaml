extends: volume/configs/cpu_3d.yaml
