"""Times distillation.

    python benchmarks/distillation.py textbrewer
    python benchmarks/distillation.py cache runs/distill_bilstm
    python benchmarks/distillation.py predict runs/distill_sentiment/{teacher,distilled}/model

`textbrewer` sets our GeneralDistiller beside that package's, on the same models and batches. It needs none of its
dependencies for this, so it can be kept out of the environment:

    pip install --no-deps --target peer textbrewer==0.2.1.post1
    PYTHONPATH=peer python benchmarks/distillation.py textbrewer
"""

import argparse
import contextlib
import copy
import io
import logging
import statistics
import tempfile
import time
from pathlib import Path

import torch

import xnmt_like
from xnmt_like.cli.process import tune_process
from xnmt_like.data import corpora
from xnmt_like.data.batchers import SrcBatcher
from xnmt_like.distill import BasicDistiller, GeneralDistiller
from xnmt_like.models.huggingface import import_transformers
from xnmt_like.optim.trainers import SimpleSGDTrainer
from xnmt_like.training.context import TrainingContext

SETTINGS = {
    "temperature": 4,
    "hard_label_weight": 0.5,
    "intermediate_matches": [
        {
            "layer_T": 2,
            "layer_S": 1,
            "feature": "hidden",
            "loss": "hidden_mse",
            "weight": 1,
            "proj": ["linear", 128, 256],
        },
        {"layer_T": 4, "layer_S": 2, "feature": "hidden", "loss": "cos", "weight": 1, "proj": ["linear", 128, 256]},
        {"layer_T": 3, "layer_S": 1, "feature": "attention", "loss": "attention_mse", "weight": 1},
    ],
}


def sst2(split):
    path = corpora.data_folder() / "sst2" / f"{split}.tsv"
    corpora.fetch(path)
    return str(path)


def random_bert(layers, size):
    transformers = import_transformers()
    sizes = {"num_hidden_layers": layers, "hidden_size": size, "intermediate_size": 4 * size, "num_attention_heads": 4}
    no_dropout = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}  # so that the losses can be equal
    outputs = {"output_hidden_states": True, "output_attentions": True, "attn_implementation": "eager"}
    return transformers.BertForSequenceClassification(
        transformers.BertConfig(vocab_size=2000, **sizes, **no_dropout, **outputs)
    )


def random_batch():
    mask = (torch.arange(32) < torch.randint(8, 33, (16, 1))).long()
    return {"input_ids": torch.randint(2000, (16, 32)), "attention_mask": mask, "labels": torch.randint(2, (16,))}


def adaptor(batch, outputs):
    features = {"hidden": outputs.hidden_states, "attention": outputs.attentions}
    return {"logits": outputs.logits, "losses": outputs.loss, "inputs_mask": batch["attention_mask"], **features}


def ours(student, teacher, batches):
    # No clipping: textbrewer leaves the projections out of it, so the updates would differ.
    distiller = GeneralDistiller(model=student, teacher=teacher, adaptor_S=adaptor, adaptor_T=adaptor, **SETTINGS)
    projections, losses = copy.deepcopy(distiller.projections), []
    context = TrainingContext(on_update=lambda progress: losses.append(progress.loss))
    started = time.perf_counter()
    distiller.train(torch.optim.SGD(student.parameters(), lr=0.02), batches, 1, context=context)
    return time.perf_counter() - started, losses[1:], projections


def theirs(student, teacher, batches, projections):
    import textbrewer

    logging.getLogger("Distillation").setLevel(logging.ERROR)
    with tempfile.TemporaryDirectory() as folder:
        training = textbrewer.TrainingConfig(device="cpu", output_dir=folder)
        settings = textbrewer.DistillationConfig(**copy.deepcopy(SETTINGS))
        distiller = textbrewer.GeneralDistiller(training, settings, teacher, student, adaptor, adaptor)
        for own, given in zip(distiller.projs, projections, strict=True):
            if own is not None:
                own.load_state_dict(given[0].state_dict())
        losses = []
        distiller.write_loss = lambda total, *_: losses.append(total.item())
        distiller.save_and_callback = lambda *_: None  # ours saves nothing here either
        optimizer = torch.optim.SGD(student.parameters(), lr=0.02)
        started = time.perf_counter()
        with distiller, contextlib.redirect_stderr(io.StringIO()):
            distiller.train(optimizer, batches, num_epochs=1)
        return time.perf_counter() - started, losses


def beside_textbrewer(arguments):
    torch.manual_seed(0)
    student, teacher, batches = random_bert(2, 128), random_bert(4, 256), [random_batch() for _ in range(40)]
    seconds = {"xnmt_like": [], "textbrewer": []}
    for _ in range(arguments.turns):
        our_seconds, our_losses, projections = ours(copy.deepcopy(student), teacher, batches)
        their_seconds, their_losses = theirs(copy.deepcopy(student), teacher, batches, projections)
        seconds["xnmt_like"].append(our_seconds)
        seconds["textbrewer"].append(their_seconds)
    gap = max(abs(a - b) for a, b in zip(our_losses, their_losses, strict=True))
    print(
        f"losses of {len(batches)} updates, from {our_losses[0]:.4f} to {our_losses[-1]:.4f}: at most {gap:.1e} apart"
    )
    for name, found in seconds.items():
        rates = [len(batches) / each for each in found]
        print(f"{name}: {statistics.median(rates):.1f} updates/s ({min(rates):.1f} to {max(rates):.1f})")


def cache(arguments):
    teacher, student = (xnmt_like.load(arguments.folder / name / "model") for name in ("teacher", "alone"))
    weights = []
    for is_cached in (False, True):
        epochs, model = {}, copy.deepcopy(student)
        distiller = BasicDistiller(
            model=model,
            teacher=teacher,
            src_file=sst2("train"),
            max_num_train_sents=arguments.sentences,
            batcher=SrcBatcher(batch_size=64),
            trainer=SimpleSGDTrainer(e0=0.1),
            run_for_epochs=2,
            is_caching_logits=is_cached,
        )

        def note(progress, epochs=epochs):
            epochs[max(1, progress.epoch)] = time.perf_counter()

        started = time.perf_counter()
        distiller.run(TrainingContext(on_update=note))
        name = "cached" if is_cached else "not cached"
        print(f"{name}: first epoch {epochs[1] - started:.2f} s, second {epochs[2] - epochs[1]:.2f} s")
        weights.append(torch.nn.utils.parameters_to_vector(model.parameters()))
    print(f"the weights are at most {(weights[0] - weights[1]).abs().max():.1e} apart")


def predict(arguments):
    models = [xnmt_like.load(folder) for folder in arguments.models]
    lines = [row.texts[0] for row in models[0].src_reader.read(sst2("dev"))]
    for folder, model in zip(arguments.models, models, strict=True):
        model.predict(lines[:16])
        started = time.perf_counter()
        model.predict(lines)
        print(f"{folder}: {len(lines) / (time.perf_counter() - started):,.1f} sentences/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    peer, cached, speed = map(commands.add_parser, ("textbrewer", "cache", "predict"))
    peer.add_argument("--turns", type=int, default=5)
    cached.add_argument("folder", type=Path, help="the output folder of recipes/distill_bilstm.yaml")
    cached.add_argument("--sentences", type=int, default=256)
    speed.add_argument("models", nargs="+", help="saved sentiment classifiers")
    for command, function in ((peer, beside_textbrewer), (cached, cache), (speed, predict)):
        command.set_defaults(run=function)
    arguments = parser.parse_args()
    tune_process()  # for both contenders
    arguments.run(arguments)


if __name__ == "__main__":
    main()
