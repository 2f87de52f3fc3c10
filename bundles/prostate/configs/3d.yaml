extends: volume/configs/3d.yaml
