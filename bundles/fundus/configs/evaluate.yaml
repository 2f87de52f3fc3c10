extends: base/configs/evaluate.yaml
run: {_target_: pflfe.bundle.segment}
