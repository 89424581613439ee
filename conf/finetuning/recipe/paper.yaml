# @package _global_
# The paper's Table 3. It does not state the warmup length: 6% is our choice.
recipe:
  name: paper
  rows_per_step: 128
trainer:
  optim: adamw_torch_fused
  learning_rate: 4.0e-5
  lr_scheduler_type: linear
  warmup_steps: 0.06
  num_train_epochs: 1
