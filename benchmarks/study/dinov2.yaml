# DINOv2 on the prostate, laid over the cpu preset: the polyp bundle's rates, at a size that two cores can train.
encoder: dinov2_small
pretrained: facebook/dinov2-small
widths: [16, 32, 64, 128]
first_stride: 1
image_size: 112
rounds: 30
batch_size: 4
learning_rate: 0.005
encoder_rate_factor: 0.3
# Standard scores go to the scale of photographs, and the augmentation's shift and noise with them.
+preprocessing::transforms:
  - {_target_: NormalizeIntensityd, keys: image, subtrahend: -1.987, divisor: 4.425}
augmentation::transforms::4::shift: 0.06
augmentation::transforms::6::std: 0.035
