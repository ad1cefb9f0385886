# A binary Tree-LSTM on the Stanford Sentiment Treebank, with a loss at every node and no pretrained vectors.
# The model is written for one tree; the regimen batches it.

tree-lstm: !Experiment
  exp_global: !ExpGlobal {dropout: 0.5, seed: 1}
  model: !TreeLSTMClassifier
    src_reader: !TreeReader {lowercase: true}
    emb_dim: 300
    hidden_dim: 150
  train: !AutobatchTrainingRegimen
    src_file: "{DATA}/sst-trees/train.txt"
    batcher: !ShuffleBatcher {batch_size: 1}
    update_every: 64
    trainer: !AdamTrainer {alpha: 0.003}
    run_for_epochs: 6
    dev_tasks:
      - !AccuracyEvalTask {eval_metrics: accuracy, src_file: "{DATA}/sst-trees/dev.txt"}
  evaluate:
    - !AccuracyEvalTask {eval_metrics: accuracy, src_file: "{DATA}/sst-trees/test.txt"}
