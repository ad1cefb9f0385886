format: 1
name: run
models: {model: ""}
experiment: !Experiment
  exp_global: !ExpGlobal
    default_layer_dim: 6
    dropout: 0.0
    weight_noise: 0.0
    param_init: !GlorotInitializer {gain: 1.0}
    bias_init: !ZeroInitializer {}
    loss_comb_method: sum
    seed: 3
    device: auto
    threads: 1
    precision: fp32
    backend: torch
    dynet_mem: 1024
    placeholders: null
    model_file: null
    log_file: null
    log_level: DEBUG
    save_num_checkpoints: 1
  preproc: null
  model: !DefaultTranslator
    src_reader: !PlainTextReader
      vocab: !Vocab
        i2w: null
        vocab_file: null
        sentencepiece_vocab: false
        min_freq: 1
        max_size: null
        special_tokens: true
        saved_file: null
      read_sent_len: false
      output_proc: []
    trg_reader: !PlainTextReader
      vocab: !Vocab
        i2w: null
        vocab_file: null
        sentencepiece_vocab: false
        min_freq: 1
        max_size: null
        special_tokens: true
        saved_file: null
      read_sent_len: false
      output_proc: []
    src_embedder: !SimpleWordEmbedder
      emb_dim: 6
      weight_noise: 0.0
      word_dropout: 0.0
      fix_norm: null
      param_init: !Ref {path: exp_global.param_init}
      vocab_size: null
      vocab: null
      src_reader: !Ref {path: model.src_reader}
      trg_reader: null
    encoder: !BiLSTMSeqTransducer
      layers: 1
      input_dim: 6
      hidden_dim: 6
      var_dropout: 0.0
      param_init: !Ref {path: exp_global.param_init}
      bias_init: !Ref {path: exp_global.bias_init}
      forward_layers: null
      backward_layers: null
    attender: !MlpAttender
      input_dim: 6
      state_dim: 6
      hidden_dim: 6
      param_init: !Ref {path: exp_global.param_init}
      bias_init: !Ref {path: exp_global.bias_init}
    decoder: !AutoRegressiveDecoder
      input_dim: 6
      embedder: !SimpleWordEmbedder
        emb_dim: 6
        weight_noise: 0.0
        word_dropout: 0.0
        fix_norm: null
        param_init: !Ref {path: exp_global.param_init}
        vocab_size: null
        vocab: null
        src_reader: null
        trg_reader: !Ref {path: model.trg_reader}
      input_feeding: true
      bridge: !CopyBridge
        dec_layers: 1
        dec_dim: 6
      rnn: !UniLSTMSeqTransducer
        layers: 1
        input_dim: 6
        hidden_dim: 6
        var_dropout: 0.0
        weightnoise_std: 0.0
        param_init: !Ref {path: exp_global.param_init}
        bias_init: !Ref {path: exp_global.bias_init}
        decoder_input_dim: 6
        decoder_input_feeding: true
      transform: !AuxNonLinear
        input_dim: 6
        aux_input_dim: 6
        activation: tanh
        input_dropout: 0.0
        output_dropout: 0.0
        output_dim: 6
        bias: true
        param_init: !Ref {path: exp_global.param_init}
        bias_init: !Ref {path: exp_global.bias_init}
      scorer: !Softmax
        input_dim: 6
        vocab_size: null
        vocab: null
        trg_reader: !Ref {path: model.trg_reader}
        label_smoothing: 0.0
        param_init: !Ref {path: exp_global.param_init}
        bias_init: !Ref {path: exp_global.bias_init}
        output_projector: null
    inference: !AutoRegressiveInference
      search_strategy: !BeamSearch
        beam_size: 1
        max_len: 6
        len_norm: !NoNormalization {}
        one_best: true
        scores_proc: null
      src_file: null
      trg_file: null
      ref_file: null
      max_src_len: null
      max_num_sents: null
      post_process: []
      mode: onebest
      batcher: !SrcBatcher
        batch_size: 64
        break_ties_randomly: true
        pad_src_to_multiple: 1
      reporter: null
  train: !SimpleTrainingRegimen
    model: !Ref {path: model}
    src_file: '{EXP_DIR}/train.src'
    trg_file: '{EXP_DIR}/train.trg'
    batcher: !SrcBatcher
      batch_size: 8
      break_ties_randomly: true
      pad_src_to_multiple: 1
    update_every: 1
    loss_calculator: !MLELoss {}
    loss_comb_method: sum
    max_src_len: null
    max_trg_len: null
    max_num_train_sents: null
    sample_train_sents: null
    trainer: !AdamTrainer
      alpha: 0.05
      beta_1: 0.9
      beta_2: 0.999
      eps: 1.0e-08
      weight_decay: 0.0
      skip_noisy: false
      rescale_grads: 5.0
    scheduler: !CosineWarmupLRScheduler
      cycles: 0.5
      warmup: 0.1
      total_steps: 20
    run_for_epochs: 2
    num_steps: 6
    dev_tasks:
    - !LossEvalTask
      src_file: '{EXP_DIR}/dev.src'
      ref_file: '{EXP_DIR}/dev.trg'
      batcher: !SrcBatcher
        batch_size: 32
        break_ties_randomly: true
        pad_src_to_multiple: 1
      loss_calculator: !MLELoss {}
      max_src_len: null
      max_trg_len: null
      max_num_sents: null
      model: !Ref {path: model}
      desc: null
    dev_combinator: null
    dev_zero: false
    lr_decay: 1.0
    lr_decay_times: 3
    patience: 1
    initial_patience: null
    restart_trainer: false
    dev_loss_tracker: !DevLossTracker {eval_every: 0}
    train_loss_tracker: !TrainLossTracker
      accumulative: false
      aux_loss_per_token: true
    print_freq: null
    log_dir: null
    checkpoint_every: null
    checkpoint_minutes: 5.0
    name: null
  evaluate:
  - !AccuracyEvalTask
    src_file: '{EXP_DIR}/dev.src'
    ref_file: '{EXP_DIR}/dev.trg'
    hyp_file: null
    eval_metrics: wer
    inference: null
    perform_inference: true
    model: !Ref {path: model}
    desc: null
  random_search_report: null
  status: done
