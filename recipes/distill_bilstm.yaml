# Distils a DistilBERT sentiment classifier into a small BiLSTM with its own vocabulary (after Tang et al., 2019). The
# phrases of the training trees are further text, on which only the teacher gives a loss. It needs the extra `hf`.

defaults: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 128, dropout: 0.3, seed: 1}
  model: !SequenceClassifier
    src_reader: !TableReader {text_column: sentence, lowercase: true, vocab: !Vocab {min_freq: 2}}
  train: !SimpleTrainingRegimen
    src_file: "{DATA}/sst2/train.tsv"
    batcher: !SrcBatcher {batch_size: 64}
    trainer: !AdamTrainer {alpha: 0.003}
    scheduler: !LinearWarmupLRScheduler {warmup: 0.05}
    loss_comb_method: avg
    run_for_epochs: 3
    dev_tasks:
      - !AccuracyEvalTask {eval_metrics: accuracy, src_file: "{DATA}/sst2/dev.tsv"}
  evaluate:
    - !AccuracyEvalTask {desc: dev, eval_metrics: accuracy, src_file: "{DATA}/sst2/dev.tsv"}

teacher:
  model: !HuggingFaceClassifier
    pretrained: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    src_reader: {lowercase: false, vocab: null}
  train: null

alone: {}

distilled:
  train: !BasicDistiller
    teacher: !LoadSerialized {filename: "{OUT}/teacher/model"}
    unlabelled_file: "{DATA}/sst-trees/train.txt"
    unlabelled_format: tree_phrases
    max_unlabelled: 12000  # a sample; more phrases take the teacher longer
    cache_dir: "{OUT}/teacher_cache"
    kd_loss_type: mse
    temperature: 4
