# Trains a small language model on made-up restaurant reviews, then tunes it with PPO to write kind ones.
# It needs no download. ppo/samples.md shows responses before and after.

plugins: [ppo_small/kindness.py]

language-model: !Experiment
  exp_global: {default_layer_dim: 64, dropout: 0.1, threads: 1}   # so small a model gains nothing from more
  model: !LanguageModel
    src_reader: !PlainTextReader {vocab: !Vocab {}}
  train: !SimpleTrainingRegimen
    src_file: "{EXP_DIR}/ppo_small/train.txt"
    trainer: !AdamTrainer {alpha: 0.01}
    run_for_epochs: 10
    dev_tasks:
      - !LossEvalTask {src_file: "{EXP_DIR}/ppo_small/dev.txt"}

ppo: !Experiment
  exp_global: {threads: 1}
  model: !LoadSerialized {filename: "{OUT}/language-model/model"}
  train: !PPOTrainingRegimen
    src_file: "{EXP_DIR}/ppo_small/train.txt"
    prompt_reader: {first_words: 3}
    sampler: {max_new_tokens: 16}
    reward: !kindness
      kind: [tasty, fresh, lovely, friendly, helpful, clean, quiet]
      unkind: [bland, stale, awful, rude, slow, dirty, noisy]
    num_steps: 39                       # rollouts
    batch_size: 64
    minibatch_size: 32
    forward_batch_size: 64
    trainer: !AdamTrainer {alpha: 0.0005}
    target: 2
    dev_zero: true
    dev_tasks:
      - !RewardEvalTask {src_file: "{EXP_DIR}/ppo_small/dev.txt"}
  evaluate:
    - !RewardEvalTask {src_file: "{EXP_DIR}/ppo_small/dev.txt", desc: dev}
