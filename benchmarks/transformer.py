"""Quantize a real transformer, all-MiniLM-L6-v2, and compare its sentence embeddings with the float model's.

    pip install 'fqtool[torch]' transformers
    python benchmarks/transformer.py [--folder DIR] [--effort fast|balanced|best]

The model comes from Hugging Face (Apache-2.0). Once DIR holds the converted model, PyTorch is no longer needed.
Exits with 1 if a mean cosine is under its target.
"""

import argparse
import random
import re
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from ai_edge_litert.interpreter import Interpreter

import fqtool

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 48
VARIANTS = {
    "default": ({}, 0.99),
    "all-integer": ({"input_type": "int8"}, 0.95),  # The inputs are token ids, so no type changes.
    "int16": ({"inference_type": "int16"}, 0.99),
}
EVERYDAY = """\
The ferry leaves at seven, so we should have breakfast early.
My neighbour grows tomatoes on her balcony every summer.
How long does it take to boil an egg?
Heavy snow closed the mountain road for three days.
The central bank left interest rates unchanged on Thursday.
A boy is teaching his dog to catch a ball in the park.
I was charged twice for the same order and would like a refund.
Vaccines train the immune system to recognise a virus before it can do harm.
The goalkeeper saved two penalties, but her team still lost the final.
Where is the nearest pharmacy?
This film is far too long, and the ending makes no sense.
Stir the onions over a low flame until they turn golden.
The treaty ended a war that had lasted for thirty years.
Please switch off your phone before the concert begins.
Whales find each other across the ocean by singing.
We loved the hotel, although the room was smaller than in the pictures.
Thank you!
The jury needed less than an hour to reach its verdict.
Light from the sun takes about eight minutes to reach the earth.
My laptop will not connect to the printer since the last update.
She practised the violin every evening, even when she was tired.
Rents in the city have doubled in ten years while wages have hardly moved.
Is it safe to swim here after a storm?
The museum is closed on Mondays and public holidays.
Two men are carrying a sofa up a narrow staircase.
Bees visit thousands of flowers to make a single spoonful of honey.
I am sorry that I missed your birthday.
The new bridge will cut the journey to the airport by twenty minutes.
Take one tablet twice a day, with food.
Nobody in the village could remember a drier spring.
Can you recommend a good book about ancient Egypt?
The company plans to hire four hundred people at its factory in the north.
""".splitlines()


def sentences():
    """Calibration and evaluation sentences, with none in common: everyday ones, and Python's language reference."""
    prose = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    technical = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z]*(?:,? [a-z]+){5,35}\.(?= )", prose)))
    random.Random(0).shuffle(technical)
    return EVERYDAY[::2] + technical[:48], EVERYDAY[1::2] + technical[48:132]


def convert(folder):
    sys.path.remove(str(Path(__file__).resolve().parent))  # transformers would import kernels.py as its own.
    import litert_torch
    import torch
    from transformers import AutoModel, AutoTokenizer

    class Embedder(torch.nn.Module):
        """The encoder with the mean pooling and normalisation that sentence-transformers puts after it."""

        def __init__(self):
            super().__init__()
            self.encoder = AutoModel.from_pretrained(MODEL)

        def forward(self, input_ids, attention_mask):
            tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
            weights = attention_mask.unsqueeze(-1).float()
            return torch.nn.functional.normalize((tokens * weights).sum(1) / weights.sum(1), dim=1)

    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    folder.mkdir(parents=True, exist_ok=True)
    for name, texts in zip(("calib", "eval"), sentences(), strict=True):
        encoded = tokenizer(texts, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="np")
        samples = {key: encoded[key].astype(np.int32) for key in ("input_ids", "attention_mask")}
        np.savez(folder / f"{name}.npz", **samples)
    example = {key: torch.from_numpy(values[:1]) for key, values in samples.items()}
    litert_torch.convert(Embedder().eval(), sample_kwargs=example).export(str(folder / "model.tflite"))


def embed(model, samples):
    run = Interpreter(model_content=model).get_signature_runner()
    rows = zip(*samples.values(), strict=True)
    outputs = (run(**{name: value[None] for name, value in zip(samples, row, strict=True)}) for row in rows)
    vectors = np.concatenate([vector for output in outputs for vector in output.values()])
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "fqtool-minilm")
    parser.add_argument("--effort", default="balanced")
    arguments = parser.parse_args()
    path = arguments.folder / "model.tflite"
    if not path.exists():
        convert(arguments.folder)
    samples = dict(np.load(arguments.folder / "eval.npz"))
    expected = embed(path.read_bytes(), samples)
    print(f"{MODEL}: {path.stat().st_size / 1e6:.1f} MB, {len(expected)} sentences, --effort {arguments.effort}")
    print(f"{'':12} {'MB':>6} {'mean cosine':>12} {'worst':>8} {'target':>7}")
    missed = False
    for name, (options, target) in VARIANTS.items():
        model = fqtool.quantize(path, calib=arguments.folder / "calib.npz", effort=arguments.effort, **options).model
        cosines = (embed(model, samples) * expected).sum(axis=1)
        verdict = "ok" if cosines.mean() >= target else "MISSED"
        print(f"{name:12} {len(model) / 1e6:6.1f} {cosines.mean():12.4f} {cosines.min():8.4f} {target:7.2f}  {verdict}")
        missed |= verdict != "ok"
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
