# @package _global_
# A smoke test for two CPU cores. These models are too small to rank the objectives.
objectives: [nsp, mlm_80_10_10, mlm_tfidf20]
sizes: [1MB, 2MB]
pretrain: [model=tiny, tokenizer=train, model.vocab_size=4000, data.max_length=128]
finetune: [trainer.max_steps=200, data.max_length=128]
