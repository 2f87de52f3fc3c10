extends: base/configs/inference.yaml
run: {_target_: pflfe.bundle.segment}
