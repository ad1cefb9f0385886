# The same updates of 64 Tanaka sentences, batched in different ways. Dropout is off, so the losses agree.

defaults: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 256, dropout: 0.0, seed: 1, device: cpu}
  model: !DefaultTranslator
    src_reader: !PlainTextReader {vocab: !Vocab {min_freq: 2}}
    trg_reader: !PlainTextReader {vocab: !Vocab {min_freq: 2}}
  train: !SimpleTrainingRegimen
    src_file: "{DATA}/tanaka/train.ja"
    trg_file: "{DATA}/tanaka/train.en"
    batcher: !SrcBatcher {batch_size: 64}
    trainer: !AdamTrainer {alpha: 0.001}
    num_steps: 40
  evaluate:
    - !LossEvalTask {src_file: "{DATA}/tanaka/dev.ja", ref_file: "{DATA}/tanaka/dev.en"}

one-by-one:
  train: {batcher: {batch_size: 1}, update_every: 64}

accumulated:
  train: {batcher: {batch_size: 16}, update_every: 4}

manual: {}

autobatch:
  train: !AutobatchTrainingRegimen
    batcher: {batch_size: 1}
    update_every: 64

manual-dynet:  # these two need the extra `dynet`
  exp_global: {backend: dynet}

autobatch-dynet:
  extends: autobatch
  exp_global: {backend: dynet}
