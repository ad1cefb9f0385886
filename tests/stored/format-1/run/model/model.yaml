format: 1
component: !DefaultTranslator
  src_reader: !PlainTextReader
    vocab: !Vocab
      special_tokens: true
      saved_file: !File 'src_reader.vocab.json'
    read_sent_len: false
    output_proc: []
  trg_reader: !PlainTextReader
    vocab: !Vocab
      special_tokens: true
      saved_file: !File 'trg_reader.vocab.json'
    read_sent_len: false
    output_proc: []
  src_embedder: !SimpleWordEmbedder
    emb_dim: 6
    weight_noise: 0.0
    word_dropout: 0.0
    fix_norm: null
    param_init: !GlorotInitializer {gain: 1.0}
    vocab_size: null
    vocab: null
    src_reader: !Ref {path: src_reader}
    trg_reader: null
  encoder: !BiLSTMSeqTransducer
    layers: 1
    input_dim: 6
    hidden_dim: 6
    var_dropout: 0.0
    param_init: !Ref {path: src_embedder.param_init}
    bias_init: !ZeroInitializer {}
    forward_layers: null
    backward_layers: null
  attender: !MlpAttender
    input_dim: 6
    state_dim: 6
    hidden_dim: 6
    param_init: !Ref {path: src_embedder.param_init}
    bias_init: !Ref {path: encoder.bias_init}
  decoder: !AutoRegressiveDecoder
    input_dim: 6
    embedder: !SimpleWordEmbedder
      emb_dim: 6
      weight_noise: 0.0
      word_dropout: 0.0
      fix_norm: null
      param_init: !Ref {path: src_embedder.param_init}
      vocab_size: null
      vocab: null
      src_reader: null
      trg_reader: !Ref {path: trg_reader}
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
      param_init: !Ref {path: src_embedder.param_init}
      bias_init: !Ref {path: encoder.bias_init}
      decoder_input_dim: 6
      decoder_input_feeding: true
    transform: !AuxNonLinear
      input_dim: 6
      aux_input_dim: 6
      output_dim: 6
      param_init: !Ref {path: src_embedder.param_init}
      bias_init: !Ref {path: encoder.bias_init}
    scorer: !Softmax
      input_dim: 6
      vocab_size: null
      vocab: null
      trg_reader: !Ref {path: trg_reader}
      label_smoothing: 0.0
      param_init: !Ref {path: src_embedder.param_init}
      bias_init: !Ref {path: encoder.bias_init}
      output_projector: null
  inference: !AutoRegressiveInference
    search_strategy: !BeamSearch
      beam_size: 1
      max_len: 6
      len_norm: !NoNormalization {}
      one_best: true
      scores_proc: null
    batcher: !SrcBatcher
      batch_size: 64
      break_ties_randomly: true
