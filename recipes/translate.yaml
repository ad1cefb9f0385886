# Japanese to English on 50,000 pairs of the Tanaka Corpus, with an attentional LSTM.

defaults: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 256, dropout: 0.2, seed: 1}
  model: !DefaultTranslator
    src_reader: !PlainTextReader {vocab: !Vocab {min_freq: 2}}
    trg_reader: !PlainTextReader {vocab: !Vocab {min_freq: 2}}
    decoder:
      transform: {output_dropout: 0.2}
      scorer: {label_smoothing: 0.1}
    inference:
      search_strategy: !BeamSearch {beam_size: 5, max_len: 30, len_norm: !PolynomialNormalization {}}
  train: !SimpleTrainingRegimen
    src_file: "{DATA}/tanaka/train.ja"
    trg_file: "{DATA}/tanaka/train.en"
    batcher: !SrcBatcher {batch_size: 64}
    trainer: !AdamTrainer {alpha: 0.003}
    scheduler: !CosineWarmupLRScheduler {warmup: 0.05}
    run_for_epochs: 6
    dev_tasks:
      - !LossEvalTask {src_file: "{DATA}/tanaka/dev.ja", ref_file: "{DATA}/tanaka/dev.en"}
  evaluate:
    - !AccuracyEvalTask
      eval_metrics: bleu,chrf
      src_file: "{DATA}/tanaka/test.ja"
      ref_file: "{DATA}/tanaka/test.en"

manual: {}

autobatch:
  train: !AutobatchTrainingRegimen
    batcher: {batch_size: 1}
    update_every: 64

autobatch-dynet:  # needs the extra `dynet`
  extends: autobatch
  exp_global: {backend: dynet}
