# Tunes DistilGPT2 to continue the first words of film reviews in a positive way. Needs the extra 'hf'.
# The summary compares the two experiments on test prompts; ppo/samples.md shows responses before and after.

defaults: !Experiment
  model: !HuggingFaceLanguageModel
    pretrained: distilbert/distilgpt2
    freeze_embeddings: true
  evaluate:
    - !RewardEvalTask
      src_file: "{DATA}/sst2/test.tsv"
      max_num_sents: 500
      threshold: 0.5                    # success_rate is then the percentage of positive texts
      prompt_reader: &prompts !PromptReader {column: sentence, first_words: 3}
      sampler: &sampler !Sampler {max_new_tokens: 12}
      reward: !ClassifierReward
        classifier: !HuggingFaceClassifier {pretrained: distilbert/distilbert-base-uncased-finetuned-sst-2-english}
        label: POSITIVE
        output: probability

untuned: {}

ppo:
  train: !PPOTrainingRegimen
    src_file: "{DATA}/sst2/train.tsv"
    prompt_reader: *prompts
    sampler: *sampler
    reward: !Ref {path: evaluate.0.reward}
    num_steps: 30                       # rollouts
    batch_size: 64
    forward_batch_size: 64
    minibatch_size: 16
    ppo_epochs: 2
    freeze: ["*.wpe.*", "*.h.[0-2].*"]  # only the top three layers learn, which saves time on a CPU
    detach_value_head: true
    trainer: !AdamTrainer {alpha: 1.0e-4}
    init_kl_coef: 0.03                  # small, because these rewards lie between 0 and 1
    target: 6
    horizon: 500
    print_freq: 1
    dev_loss_tracker: {eval_every: 640} # responses
    dev_tasks:
      - !RewardEvalTask {src_file: "{DATA}/sst2/dev.tsv", max_num_sents: 192, threshold: 0.5}
