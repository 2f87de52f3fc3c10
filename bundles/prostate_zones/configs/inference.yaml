extends: prostate/configs/inference.yaml

initialize: {_target_: pflfe.bundle.check}
run: {_target_: pflfe.bundle.run, workflow: "@evaluator"}
