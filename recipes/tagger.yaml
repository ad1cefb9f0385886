# Parts of speech on the English Web Treebank. A BiLSTM reads the words, and another spells the rare ones.
# The model is written for one sentence; the regimen batches it.

tagger: !Experiment
  exp_global: !ExpGlobal {dropout: 0.2, seed: 1}
  model: !BiLSTMTagger {emb_dim: 128, hidden_dim: 128}
  train: !AutobatchTrainingRegimen
    src_file: "{DATA}/ud-ewt/en_ewt-ud-train.conllu"
    update_every: 64
    trainer: !AdamTrainer {alpha: 0.005}
    run_for_epochs: 6
    dev_tasks:
      - !AccuracyEvalTask {eval_metrics: token_accuracy, src_file: "{DATA}/ud-ewt/en_ewt-ud-dev.conllu"}
  evaluate:
    - !AccuracyEvalTask {eval_metrics: token_accuracy, src_file: "{DATA}/ud-ewt/en_ewt-ud-test.conllu"}
