# A Transformer on Tanaka, of the size in peers/joeynmt_transformer.yaml.

transformer: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 256, loss_comb_method: per_token, seed: 1, device: cpu}
  model: !TransformerTranslator
    src_reader: !PlainTextReader {vocab: !Vocab {min_freq: 2}}
    trg_reader: !PlainTextReader {vocab: !Vocab {min_freq: 2}}
    encoder: !TransformerEncoder
      kwargs: &stack {layers: 3, h: 4, ff_dim: 1024, dropout: 0.1, attn_dropout: true, layer_norm: true, pre_norm: true}
    decoder: !TransformerDecoder
      kwargs: *stack
      label_smoothing: 0.1
  train: !SimpleTrainingRegimen
    src_file: "{DATA}/tanaka/train.ja"
    trg_file: "{DATA}/tanaka/train.en"
    batcher: !SrcBatcher {batch_size: 64}
    trainer: !AdamTrainer {alpha: 0.001}
    num_steps: 30
