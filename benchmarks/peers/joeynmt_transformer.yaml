# What differs from joeynmt_tanaka.yaml for the Transformer of benchmarks/transformer.yaml.
# Joey NMT's `dropout` also falls on the attention weights and inside the feed-forward block.
training: {label_smoothing: 0.1}
model:
  initializer: xavier_uniform
  embed_initializer: xavier_uniform
  bias_initializer: zeros
  encoder: &stack
    type: transformer
    num_layers: 3
    num_heads: 4
    embeddings: {embedding_dim: 256, scale: true, dropout: 0.1}
    hidden_size: 256
    ff_size: 1024
    dropout: 0.1
    layer_norm: pre
  decoder: *stack
