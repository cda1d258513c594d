"""Writes labels.csv and embeddings.npy beside this file. Needs: pip install sentence-transformers

A language model wrote the phrases below. Each sentence is a random combination of them, and its
labels follow from the phrases chosen.
"""

import csv
import itertools
import random
from pathlib import Path

import numpy as np
from sentence_transformers import SentenceTransformer

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES_PER_TASK = 50  # for each goal, with and without the coin

COLOURS = {
    "red": ["red", "crimson", "bright red"],
    "green": ["green", "emerald", "dark green"],
    "blue": ["blue", "navy", "sky blue"],
    "yellow": ["yellow", "lemon", "pale yellow"],
}
PLACES = ["corner", "square", "tile", "goal"]
ERRANDS = [
    "go to the {}",
    "walk over to the {}",
    "head for the {}",
    "make your way to the {}",
    "finish on the {}",
    "get to the {}",
    "move until you reach the {}",
]
WITH_COIN = [
    "pick up the coin, then {}.",
    "collect the coin and {}.",
    "{} once you have the coin.",
    "grab the coin first, and after that {}.",
    "{}, and bring the coin with you.",
    "fetch the coin before you {}.",
]
WITHOUT_COIN = [
    "{}.",
    "please {}.",
    "{} right away.",
    "leave the coin alone and {}.",
    "{} without touching the coin.",
    "avoid the coin as you {}.",
]


def main() -> None:
    generator, rows = random.Random(0), []
    for (target, colours), coin in itertools.product(COLOURS.items(), (0, 1)):
        frames = WITH_COIN if coin else WITHOUT_COIN
        choices = list(itertools.product(frames, ERRANDS, colours, PLACES))
        for frame, errand, colour, place in generator.sample(choices, SENTENCES_PER_TASK):
            sentence = frame.format(errand.format(f"{colour} {place}")).capitalize()
            rows.append((target, coin, sentence))
    folder = Path(__file__).parent
    with open(folder / "labels.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, lineterminator="\n").writerows([("target", "coin", "sentence"), *rows])
    embeddings = SentenceTransformer(MODEL).encode([sentence for *_, sentence in rows])
    np.save(folder / "embeddings.npy", embeddings.astype(np.float16))


if __name__ == "__main__":
    main()
