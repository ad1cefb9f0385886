# An experiment for each of the seven losses, and one for multi-label classification. See docs/losses.md.
# The first update has rate 0, so `--set train.num_steps=1` gives the scores of the untrained models.
plugins: [losses_tables.py]

defaults: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 64, dropout: 0.2, seed: 1}
  train: !SimpleTrainingRegimen
    batcher: !SrcBatcher {batch_size: 64}
    trainer: !AdamTrainer {alpha: 0.005}
    scheduler: !LinearWarmupLRScheduler {warmup: 0.05}
    loss_comb_method: avg
    run_for_epochs: 2

cross_entropy:  # is a review positive?
  model: !SequenceClassifier
    src_reader: !TableReader {text_column: sentence, lowercase: true, vocab: !Vocab {min_freq: 2}}
    scorer: !BinaryScorer {loss: !SigmoidBinaryCrossEntropyLoss {}}
  train: {src_file: "{DATA}/sst2/train.tsv"}
  evaluate:
    - !AccuracyEvalTask {eval_metrics: accuracy, src_file: "{DATA}/sst2/test.tsv"}

logistic:
  extends: cross_entropy
  model.scorer.loss: !LogisticLoss {}

hinge:
  extends: cross_entropy
  model.scorer.loss: !HingeLoss {}
  model.encoder: !BiGRUSeqTransducer {}

squared_hinge:
  extends: cross_entropy
  model.scorer.loss: !SquaredHingeLoss {}
  model.encoder: !CellSeqTransducer
    cell: !VariationalDropoutCell {base_cell: !LSTMCell {}, drop_inputs: 0.2, drop_states: 0.2}

multi_label:  # which parts of speech does a sentence have?
  preproc: !PreprocRunner
    tasks:
      - !WordClassTables
        in_files: ["{DATA}/ud-ewt/en_ewt-ud-train.conllu", "{DATA}/ud-ewt/en_ewt-ud-test.conllu"]
        out_files: ["{OUT}/tables/classes.train.tsv", "{OUT}/tables/classes.test.tsv"]
  model: !MultiLabelClassifier
    src_reader: !MultiLabelTableReader {vocab: !Vocab {min_freq: 2}}
    loss: !SigmoidBinaryCrossEntropyLoss {}
  train: {src_file: "{OUT}/tables/classes.train.tsv", trainer: {alpha: 0.02}}
  evaluate:
    - !AccuracyEvalTask {eval_metrics: multi_label_f1, src_file: "{OUT}/tables/classes.test.tsv"}

huber:  # a review's rating, from 0 to 4
  preproc: !PreprocRunner
    tasks:
      - !RatingTables
        in_files: ["{DATA}/sst-trees/train.txt", "{DATA}/sst-trees/test.txt"]
        out_files: ["{OUT}/tables/ratings.train.tsv", "{OUT}/tables/ratings.test.tsv"]
  model: !SequenceRegressor
    src_reader: !RegressionTableReader {lowercase: true, vocab: !Vocab {min_freq: 2}}
    loss: !HuberLoss {rho: 1.0}
  train: {src_file: "{OUT}/tables/ratings.train.tsv"}
  evaluate:
    - !AccuracyEvalTask {eval_metrics: "mae,pearson", src_file: "{OUT}/tables/ratings.test.tsv"}

ctc:  # a word's phonemes from its letters
  exp_global: {default_layer_dim: 128, dropout: 0.0}
  model: !CTCTransducer
    src_reader: !PlainTextReader {vocab: !Vocab {}}
    trg_reader: !PlainTextReader {vocab: !Vocab {}}
    frames_per_token: 2
    loss: !CTCLoss {}
  train:
    src_file: "{EXP_DIR}/../xnmt_like/quickstart/train.letters"
    trg_file: "{EXP_DIR}/../xnmt_like/quickstart/train.phones"
    trainer: {alpha: 0.02}
    run_for_epochs: 4
  evaluate:
    - !AccuracyEvalTask
      eval_metrics: wer,accuracy  # the tokens are phonemes, so wer is the phoneme error rate
      src_file: "{EXP_DIR}/../xnmt_like/quickstart/test.letters"
      ref_file: "{EXP_DIR}/../xnmt_like/quickstart/test.phones"

triplet:  # which of two English sentences translates a Japanese one?
  exp_global: {dropout: 0.0}
  preproc: !PreprocRunner
    tasks:
      - !TranslationTriplets
        in_files: ["{DATA}/tanaka/train.ja", "{DATA}/tanaka/train.en", "{DATA}/tanaka/test.ja", "{DATA}/tanaka/test.en"]
        out_files: ["{OUT}/tables/triplets.train.tsv", "{OUT}/tables/triplets.test.tsv"]
  model: !SentenceEncoder
    src_reader: !TripletTableReader {vocab: !Vocab {min_freq: 5}}
    loss: !TripletLoss {margin: 1.0}
  train: {src_file: "{OUT}/tables/triplets.train.tsv", run_for_epochs: 1}
  evaluate:
    - !AccuracyEvalTask {eval_metrics: accuracy, src_file: "{OUT}/tables/triplets.test.tsv"}
