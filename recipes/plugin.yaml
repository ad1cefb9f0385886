# A model and a regimen from plugin.py, used like the built-in ones.

plugins: [plugin.py]

defaults: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 32}
  model: !FirstSoundGuesser
    src_reader: !PlainTextReader {vocab: !Vocab {}}
    trg_reader: !PlainTextReader {vocab: !Vocab {}}
  train: !SimpleTrainingRegimen
    src_file: "{EXP_DIR}/../xnmt_like/quickstart/train.letters"
    trg_file: "{EXP_DIR}/../xnmt_like/quickstart/train.phones"
    batcher: !ShuffleBatcher {batch_size: 32}
    trainer: !AdamTrainer {alpha: 0.02}
    num_steps: 100
  evaluate:
    - !LossEvalTask
      src_file: "{EXP_DIR}/../xnmt_like/quickstart/test.letters"
      ref_file: "{EXP_DIR}/../xnmt_like/quickstart/test.phones"

plain: {}

noisy:
  train: !NoisyRegimen {sigma: 0.5}

autobatch:
  train: !AutobatchTrainingRegimen
    batcher: {batch_size: 1}
    update_every: 32
