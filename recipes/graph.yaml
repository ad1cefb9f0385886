# A graph network written for one graph, with its own reader and metric. docs/own-model.md walks through it.

plugins: [graph_plugin.py]

graph: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 32, seed: 1}
  model: !GraphNetwork
    src_reader: !GraphReader {}
  train: !AutobatchTrainingRegimen
    src_file: "{EXP_DIR}/graph/train.jsonl"
    batcher: !ShuffleBatcher {batch_size: 1}
    update_every: 32
    trainer: !AdamTrainer {alpha: 0.005}
    run_for_epochs: 12
    dev_tasks:
      - !AccuracyEvalTask {eval_metrics: mean_error, src_file: "{EXP_DIR}/graph/dev.jsonl"}
  evaluate:
    - !AccuracyEvalTask {eval_metrics: mean_error, src_file: "{EXP_DIR}/graph/test.jsonl"}
