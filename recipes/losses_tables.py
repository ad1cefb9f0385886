"""Makes the tables of losses.yaml from public corpora."""

import random
import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby

from xnmt_like import InputFile, OutputFile, PreprocTask, Work, read_lines, register


class TableTask(PreprocTask):
    """Writes a table for each input file. Define `rows`, which gives the header first."""

    def __init__(self, *, in_files: list[InputFile], out_files: list[OutputFile]) -> None:
        self.in_files, self.out_files = in_files, out_files

    def plan(self) -> Iterator[Work]:
        for sources, target in zip(self.sources(), self.out_files, strict=True):
            yield Work(sources, [target], None, partial(self.write, sources))

    def sources(self):
        return [[file] for file in self.in_files]

    def write(self, sources, targets):
        targets[0].write_text("".join("\t".join(row) + "\n" for row in self.rows(*sources)), encoding="utf-8")


@register
class RatingTables(TableTask):
    """Each tree's sentence, and the rating at its root."""

    def rows(self, trees):
        yield "text", "label"
        for tree in read_lines(trees):
            yield " ".join(re.findall(r" ([^()]+)\)", tree)), tree[1]


@register
class WordClassTables(TableTask):
    """Each sentence of a treebank, and the parts of speech that occur in it."""

    def rows(self, conllu):
        yield "text", "labels"
        for is_sentence, lines in groupby(read_lines(conllu), key=bool):
            if is_sentence:
                words = [cells for cells in (line.split("\t") for line in lines) if cells[0].isdigit()]
                yield " ".join(word[1] for word in words), ",".join(sorted({word[3] for word in words}))


@register
class TranslationTriplets(TableTask):
    """A sentence, its translation, and another sentence's. `in_files` lists the two sides of each corpus in turn."""

    def sources(self):
        return list(zip(self.in_files[::2], self.in_files[1::2], strict=True))

    def rows(self, sentences, translations):
        yield "anchor", "positive", "negative"
        positives, rng = list(read_lines(translations)), random.Random(0)
        for index, anchor in enumerate(read_lines(sentences)):
            yield anchor, positives[index], positives[index - rng.randrange(1, len(positives))]
