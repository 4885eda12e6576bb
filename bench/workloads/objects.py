"""Builds, walks and drops the objects of a typical service: records, JSON, an index, a tree, a cache."""

import json
import random
import zlib
from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from typing import Any

rng = random.Random(1)
WORDS = ["".join(rng.choices("abcdefghijklmnop", k=rng.randint(3, 11))) for _ in range(4000)]


@dataclass
class Node:
    left: "Node | None"
    right: "Node | None"


def grow(depth: int) -> Node | None:
    return Node(grow(depth - 1), grow(depth - 1)) if depth else None


def count(node: Node | None) -> int:
    return 1 + count(node.left) + count(node.right) if node else 0


def make_order(number: int) -> dict[str, Any]:
    lines = [{"item": item, "price": rng.random() * 100} for item in rng.choices(WORDS, k=number % 5 + 1)]
    return {"id": number, "note": " ".join(rng.choices(WORDS, k=number % 12)), "lines": lines}


def main() -> None:
    text = json.dumps([make_order(number) for number in range(20000)])
    orders = json.loads(text)
    print(zlib.crc32(text.encode()))

    index = defaultdict(list)
    for order in orders:
        for position, word in enumerate(order["note"].split()):
            index[word.upper()].append((order["id"], position))
    print(sorted((len(places), word) for word, places in index.items())[-3:])
    print(sorted((line["item"], order["id"]) for order in orders for line in order["lines"])[1000])

    print(sum(count(grow(depth)) for depth in (8, 12, 15) * 4))

    cache: OrderedDict[str, list[str]] = OrderedDict()
    for order in orders * 5:
        cache[f"{rng.choice(WORDS)}/{order['id'] % 7}"] = order["note"].title().split()
        if len(cache) > 5000:
            cache.popitem(last=False)
    print(sum(map(len, cache.values())))


main()
