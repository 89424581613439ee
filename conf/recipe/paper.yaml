# @package _global_
# Section 3 of the paper: batch size 16, one epoch, BERT's default initialization.
# The paper states neither its sequence packing nor its learning rate. One sentence per sequence and the Trainer's
# default learning rate are our choices.
recipe:
  name: paper
  rows: sentence
  rows_per_step: 16
  initialisation: stock
  dropout: null
trainer:
  optim: adamw_torch_fused
  learning_rate: 5.0e-5
  num_train_epochs: 1
