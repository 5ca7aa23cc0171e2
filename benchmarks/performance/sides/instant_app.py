"""`ksi.improve` around an app that takes no time. It prints how often the app was called.

Usage: `instant_app.py EXAMPLES [STRATEGY]`. Under `tested` the app follows its lessons, or none
would be kept.
"""

import itertools
import sys

import ksi
from ksi.testing import ScriptedModel

calls = itertools.count()
strategy = sys.argv[2] if sys.argv[2:] else "direct"


def app(example, lessons):
    next(calls)
    return example["label"] if strategy == "tested" and "rare" in lessons else "usual"


def metric(example, output):
    return output == example["label"], f"The label is {example['label']}."


examples = [
    {
        "text": f"Message {n} on topic{n % 77} and item{n % 501}",
        "label": "usual" if n % 10 else "rare",
    }
    for n in range(int(sys.argv[1]))
]
settings = {"model": ScriptedModel(), "improvement_strategy": strategy, "progress": False}
ksi.improve(app, metric, examples, input="text", **settings)
print(next(calls))
