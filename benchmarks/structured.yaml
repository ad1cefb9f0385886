# The same updates of 64 examples, one by one and autobatched. Dropout is off, so the losses agree.

defaults: !Experiment
  exp_global: !ExpGlobal {dropout: 0.0, seed: 1, device: cpu}
  train: !SimpleTrainingRegimen
    batcher: !ShuffleBatcher {batch_size: 1}
    update_every: 64
    trainer: !AdamTrainer {alpha: 0.001}
    num_steps: 20

tree-one-by-one:
  model: !TreeLSTMClassifier {emb_dim: 300, hidden_dim: 150}
  train: {src_file: "{DATA}/sst-trees/train.txt"}
  evaluate:
    - !AccuracyEvalTask {eval_metrics: accuracy, src_file: "{DATA}/sst-trees/dev.txt"}

tree-autobatch:
  extends: tree-one-by-one
  train: !AutobatchTrainingRegimen {}

tree-autobatch-dynet:  # needs the extra `dynet`
  extends: tree-autobatch
  exp_global: {backend: dynet}

tagger-one-by-one:
  model: !BiLSTMTagger {emb_dim: 128, hidden_dim: 128}
  train: {src_file: "{DATA}/ud-ewt/en_ewt-ud-train.conllu"}
  evaluate:
    - !AccuracyEvalTask {eval_metrics: token_accuracy, src_file: "{DATA}/ud-ewt/en_ewt-ud-dev.conllu"}

tagger-autobatch:
  extends: tagger-one-by-one
  train: !AutobatchTrainingRegimen {}
