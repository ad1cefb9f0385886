# Edible or poisonous? Logistic regression on 8,124 mushrooms, each with 22 of 126 binary features.
# An update touches only the weights of the features in its batch. Ftrl's L1 term leaves some weights exactly zero.

defaults: !Experiment
  exp_global: !ExpGlobal {seed: 1, threads: 1}
  model: !SparseLinearModel
    src_reader: !LibSVMReader {}
    loss: !LogisticLoss {}
  train: !SimpleTrainingRegimen
    src_file: "{DATA}/agaricus/agaricus.txt.train"
    batcher: !ShuffleBatcher {batch_size: 32}
    run_for_epochs: 5
  evaluate:
    - !AccuracyEvalTask {eval_metrics: accuracy, src_file: "{DATA}/agaricus/agaricus.txt.test"}

ftrl:
  train:
    trainer: !Ftrl {learning_rate: 0.5, lamda1: 3.0, rescale_grads: null}

sgd:
  train:
    trainer: !SimpleSGDTrainer {e0: 0.02, momentum: 0.9}

adam:
  train:
    trainer: !AdamTrainer {alpha: 0.05}
