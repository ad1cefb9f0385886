# Two small sentiment classifiers, trained from different seeds, together teach a smaller one.

defaults: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 64, dropout: 0.3, seed: 1}
  model: !SequenceClassifier
    src_reader: !TableReader {text_column: sentence, lowercase: true, vocab: !Vocab {min_freq: 2}}
  train: !SimpleTrainingRegimen
    src_file: "{DATA}/sst2/train.tsv"
    batcher: !SrcBatcher {batch_size: 64}
    trainer: !AdamTrainer {alpha: 0.005}
    scheduler: !LinearWarmupLRScheduler {warmup: 0.05}
    run_for_epochs: 2
  evaluate:
    - !AccuracyEvalTask {desc: dev, eval_metrics: "accuracy,macro_f1", src_file: "{DATA}/sst2/dev.tsv"}

first: {}

second:
  exp_global: {seed: 2}

student:
  exp_global: {default_layer_dim: 32}
  train: !MultiTeacherDistiller
    teachers:
      - !LoadSerialized {filename: "{OUT}/first/model"}
      - !LoadSerialized {filename: "{OUT}/second/model"}
    is_caching_logits: true
    temperature: 2
    hard_label_weight: 0.1
    run_for_epochs: 3
