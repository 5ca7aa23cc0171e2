"""`ksi.improve` around an app that takes no time: `instant_app.py EXAMPLES`. Prints its calls."""

import itertools
import sys

import ksi
from ksi.testing import ScriptedModel

calls = itertools.count()


def app(example, lessons):
    next(calls)
    return "usual"


def metric(example, output):
    return output == example["label"], f"The label is {example['label']}."


examples = [
    {
        "text": f"Message {n} on topic{n % 77} and item{n % 501}",
        "label": "usual" if n % 10 else "rare",
    }
    for n in range(int(sys.argv[1]))
]
settings = {"model": ScriptedModel(), "improvement_strategy": "direct", "progress": False}
ksi.improve(app, metric, examples, input="text", **settings)
print(next(calls))
