"""Times the training of models that are hard to batch by hand. The contenders take turns, and medians are shown.

    python benchmarks/structured.py trees        # against DyNet's autobatcher (needs the extra `dynet`) and the loop
    python benchmarks/structured.py tagger       # against the loop
    python benchmarks/structured.py translator   # a plain per-example translator against the built-in, batched by hand

All train in float32 with Adam, on 64 examples an update and without dropout. The first update is left out.
"""

import argparse
import random
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from xnmt_like.cli.process import tune_process

WINDOW = 64
PEER = Path(__file__).parent / "peers" / "tree_lstm_dynet.py"


def corpus_file(name):
    from xnmt_like.data.corpora import data_folder, fetch

    path = data_folder() / name
    fetch(path)
    return path


def read(reader, path):
    reader.fill_vocabs(path)
    return reader.read(path)


def cut(examples):
    return [examples[at : at + WINDOW] for at in range(0, len(examples) - WINDOW + 1, WINDOW)]


def training(model, how, windows):
    """A function that trains on the windows and returns the examples per second."""
    import torch

    from xnmt_like.autobatch import batch_map
    from xnmt_like.optim.trainers import AdamTrainer

    trainer = AdamTrainer(rescale_grads=None)
    trainer.bind(model.parameters())
    loss_of = {
        "batched": lambda window: torch.stack(batch_map(model, window)).sum(),
        "loop": lambda window: torch.stack([model(example) for example in window]).sum(),
        "by hand": lambda window: model.batch_loss(window),
    }[how]

    def run():
        for number, window in enumerate(windows):
            if number == 1:
                start = time.perf_counter()
            loss_of(window).backward()
            trainer.step()
            trainer.zero_grad()
        return WINDOW * (len(windows) - 1) / (time.perf_counter() - start)

    return run


def dynet_peer(path, updates):
    command = [sys.executable, PEER, path, "--trees", str(WINDOW * updates)]
    return float(subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()[-2])


def trees(updates):
    from plain_models import InlineTreeLSTM, TreeLSTM

    from xnmt_like.data.trees import TreeReader
    from xnmt_like.models.tree_lstm import TreeLSTMClassifier

    reader, path = TreeReader(), corpus_file("sst-trees/train.txt")
    windows = cut(read(reader, path))[: updates + 1]
    built_in = partial(TreeLSTMClassifier, src_reader=reader, emb_dim=300, hidden_dim=150, dropout=0.0)
    return {
        "DyNet": partial(dynet_peer, path, updates),
        "built-in": training(built_in(), "batched", windows),
        "plain modules": training(TreeLSTM(len(reader.vocab)), "batched", windows),
        "plain, one method": training(InlineTreeLSTM(len(reader.vocab)), "batched", windows),
        "built-in, loop": training(built_in(), "loop", windows[:3]),
    }


def tagger(updates):
    from xnmt_like.data.conllu import ConlluReader
    from xnmt_like.models.tagger import BiLSTMTagger

    reader = ConlluReader()
    sentences = list(read(reader, corpus_file("ud-ewt/en_ewt-ud-train.conllu")))
    windows = cut(random.Random(1).sample(sentences, WINDOW * (updates + 1)))
    model = partial(BiLSTMTagger, src_reader=reader, emb_dim=128, hidden_dim=128, dropout=0.0)
    return {"loop": training(model(), "loop", windows[:4]), "batched": training(model(), "batched", windows)}


def translator(updates):
    from plain_models import Translator

    import xnmt_like as x

    source, target = (x.PlainTextReader(vocab=x.Vocab(min_freq=2)) for _ in range(2))
    sides = read(source, corpus_file("tanaka/train.ja")), read(target, corpus_file("tanaka/train.en"))
    pairs = sorted(map(x.Pair, *sides), key=lambda pair: len(pair.src))
    windows = random.Random(1).sample(cut(pairs), updates + 1)

    def built_in():
        size = {"input_dim": 256, "hidden_dim": 256}
        decoder = x.AutoRegressiveDecoder(
            input_dim=256,
            embedder=x.SimpleWordEmbedder(emb_dim=256, trg_reader=target),
            rnn=x.UniLSTMSeqTransducer(**size, decoder_input_dim=256, var_dropout=0.0),
            transform=x.AuxNonLinear(input_dim=256, aux_input_dim=256, output_dim=256),
            bridge=x.CopyBridge(dec_dim=256),
            scorer=x.Softmax(input_dim=256, trg_reader=target),
        )
        return x.DefaultTranslator(
            src_reader=source,
            trg_reader=target,
            src_embedder=x.SimpleWordEmbedder(emb_dim=256, src_reader=source),
            encoder=x.BiLSTMSeqTransducer(**size, var_dropout=0.0),
            attender=x.MlpAttender(**size, state_dim=256),
            decoder=decoder,
        )

    return {
        "built-in, by hand": training(built_in(), "by hand", windows),
        "built-in, batched": training(built_in(), "batched", windows),
        "plain modules": training(Translator(len(source.vocab), len(target.vocab)), "batched", windows),
    }


def main():
    suites = {suite.__name__: suite for suite in (trees, tagger, translator)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", choices=suites)
    parser.add_argument("--updates", type=int, default=20, help="in a turn; the plain loop does fewer")
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    tune_process()  # as run.py does; it must come before torch is imported
    contenders = suites[args.suite](args.updates)
    turns = [{name: run() for name, run in contenders.items()} for _ in range(args.turns)]
    speeds = {name: [turn[name] for turn in turns] for name in contenders}
    baseline = statistics.median(next(iter(speeds.values())))
    for name, each in speeds.items():
        median = statistics.median(each)
        print(f"{name:20}{median:7.0f} examples/s ({min(each):.0f} to {max(each):.0f}){median / baseline:8.2f}x")


if __name__ == "__main__":
    main()
