extends: prostate/configs/cpu.yaml
