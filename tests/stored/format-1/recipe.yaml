defaults: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 8, dropout: 0.0, seed: 3, threads: 1}
  model: !DefaultTranslator
    src_reader: !PlainTextReader {vocab: !Vocab {}}
    trg_reader: !PlainTextReader {vocab: !Vocab {}}
    inference: {search_strategy: {max_len: 6}}
  train: !SimpleTrainingRegimen
    src_file: "{EXP_DIR}/train.src"
    trg_file: "{EXP_DIR}/train.trg"
    batcher: !SrcBatcher {batch_size: 8}
    trainer: !SimpleSGDTrainer {e0: 0.02}
    run_for_epochs: 2
    dev_tasks:
      - !LossEvalTask {src_file: "{EXP_DIR}/dev.src", ref_file: "{EXP_DIR}/dev.trg"}
  evaluate:
    - !AccuracyEvalTask {eval_metrics: wer, src_file: "{EXP_DIR}/dev.src", ref_file: "{EXP_DIR}/dev.trg"}
run:
  exp_global: {default_layer_dim: 6}
  train:
    trainer: !AdamTrainer {alpha: 0.05}
    scheduler: !CosineWarmupLRScheduler {total_steps: 20, warmup: 0.1}
    num_steps: 6
