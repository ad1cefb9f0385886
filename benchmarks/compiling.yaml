# The cases of compiling.py.

defaults: !Experiment
  exp_global: !ExpGlobal {default_layer_dim: 128, dropout: 0.1, threads: 1}
  model: !DefaultTranslator
    src_reader: !PlainTextReader {vocab: !Vocab {}}
    trg_reader: !PlainTextReader {vocab: !Vocab {}}
  train: !SimpleTrainingRegimen
    src_file: "{EXP_DIR}/../xnmt_like/quickstart/train.letters"
    trg_file: "{EXP_DIR}/../xnmt_like/quickstart/train.phones"
    batcher: !SrcBatcher {batch_size: 64}
    trainer: !AdamTrainer {}
    num_steps: 60

lstm: {}

transformer:
  model: !TransformerTranslator
    encoder: {layers: 2, h: 4, dropout: 0.1, layer_norm: true}
    decoder: {layers: 2, h: 4, dropout: 0.1, layer_norm: true}

bert:
  model: !HuggingFaceClassifier
    pretrained: distilbert/distilbert-base-uncased-finetuned-sst-2-english
    pretrained_weights: false
    config: {n_layers: 1, dim: 128, hidden_dim: 512, n_heads: 4}
    freeze_embeddings: true
    src_reader: !TableReader {text_column: sentence, vocab: null}
  train: {src_file: "{DATA}/sst2/train.tsv", trg_file: null}
