# For smoke tests and the bundled sample.
num_hidden_layers: 2
hidden_size: 128
num_attention_heads: 2
intermediate_size: 512
max_position_embeddings: 512
