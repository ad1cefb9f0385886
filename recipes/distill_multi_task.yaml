# One student learns two tasks on English text, each from its own teacher: sentiment, and translation into Japanese.
# The student's two models share their vocabulary, embeddings and encoder.

defaults: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 64, dropout: 0.1, seed: 1}
  train: !SimpleTrainingRegimen
    batcher: !SrcBatcher {batch_size: 64}
    trainer: !AdamTrainer {alpha: 0.01}
    scheduler: !LinearWarmupLRScheduler {warmup: 0.05}
    max_num_train_sents: 7000
    run_for_epochs: 2

sentiment:
  model: !SequenceClassifier
    src_reader: !TableReader {text_column: sentence, lowercase: true, vocab: !Vocab {min_freq: 2}}
  train: {src_file: "{DATA}/sst2/train.tsv"}
  evaluate:
    - &accuracy !AccuracyEvalTask {desc: dev, eval_metrics: accuracy, src_file: "{DATA}/sst2/dev.tsv"}

translation:
  model: !DefaultTranslator
    src_reader: !PlainTextReader {vocab: !Vocab {min_freq: 5}}
    trg_reader: !PlainTextReader {vocab: !Vocab {max_size: 1000}}
    inference: {search_strategy: {max_len: 20}}
  train: {src_file: "{DATA}/tanaka/train.en", trg_file: "{DATA}/tanaka/train.ja"}
  evaluate:
    - &bleu !AccuracyEvalTask {desc: dev, src_file: "{DATA}/tanaka/dev.en", ref_file: "{DATA}/tanaka/dev.ja"}

student:
  exp_global: {default_layer_dim: 48}
  model: !MultiTaskModel
    tasks:
      sentiment: !SequenceClassifier
        src_reader: !TableReader {text_column: sentence, lowercase: true, vocab: !Vocab {min_freq: 2}}
      translation: !DefaultTranslator
        src_reader: !PlainTextReader {vocab: !Ref {path: model.tasks.sentiment.src_reader.vocab}}
        trg_reader: !PlainTextReader {vocab: !Vocab {max_size: 1000}}
        src_embedder: !Ref {path: model.tasks.sentiment.src_embedder}
        encoder: !Ref {path: model.tasks.sentiment.encoder}
        inference: {search_strategy: {max_len: 20}}
  train: !MultiTaskDistiller
    temperature: 1
    hard_label_weight: 0.5
    tasks:
      sentiment: !DistillationTask
        teacher: !LoadSerialized {filename: "{OUT}/sentiment/model"}
        src_file: "{DATA}/sst2/train.tsv"
        intermediate_matches:  # layer 2 is the text's one vector
          - {layer_T: 2, layer_S: 2, feature: hidden, loss: cos, weight: 0.1, proj: [linear, 48, 64]}
      translation: !DistillationTask
        teacher: !LoadSerialized {filename: "{OUT}/translation/model"}
        src_file: "{DATA}/tanaka/train.en"
        trg_file: "{DATA}/tanaka/train.ja"
  evaluate:
    - !AccuracyEvalTask {<<: *accuracy, model: !Ref {path: model.tasks.sentiment}}
    - !AccuracyEvalTask {<<: *bleu, model: !Ref {path: model.tasks.translation}}
