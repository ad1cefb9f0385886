# Japanese to English: a translator teaches one of half its width, word by word and by its whole outputs (Kim and Rush,
# 2016). For a quicker look, add --set train.max_num_train_sents=5000.

defaults: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 128, dropout: 0.1, seed: 1}
  model: !DefaultTranslator
    src_reader: !PlainTextReader {vocab: !Vocab {min_freq: 2}}
    trg_reader: !PlainTextReader {vocab: !Vocab {min_freq: 2}}
    inference:
      search_strategy: !BeamSearch {beam_size: 5, max_len: 30, len_norm: !PolynomialNormalization {}}
  train: !SimpleTrainingRegimen
    src_file: "{DATA}/tanaka/train.ja"
    trg_file: "{DATA}/tanaka/train.en"
    batcher: !SrcBatcher {batch_size: 64}
    trainer: !AdamTrainer {alpha: 0.003}
    scheduler: !CosineWarmupLRScheduler {warmup: 0.05}
    loss_comb_method: per_token
    run_for_epochs: 6
  evaluate:
    - !AccuracyEvalTask {eval_metrics: bleu, src_file: "{DATA}/tanaka/test.ja", ref_file: "{DATA}/tanaka/test.en"}

teacher:
  exp_global: {default_layer_dim: 256, dropout: 0.2}

alone: {}

word-level:
  train: !BasicDistiller
    teacher: !LoadSerialized {filename: "{OUT}/teacher/model"}
    temperature: 1
    kd_loss_weight: 0.5
    hard_label_weight: 0.5

sequence-level:  # trg_file only fills the vocabulary: the targets are the teacher's beam outputs
  extends: word-level
  train: {sequence_level: true, kd_loss_weight: 0, hard_label_weight: 1}
