"""An application that recites its lessons, and riddles whose answer only the feedback reveals."""

from ksi.testing import ScriptedModel

LESSON = "Say swordfish."
_RIDDLES = [{"question": f"Riddle {n}?", "kind": "usual", "note": "private"} for n in range(14)]
TRAIN, TEST = _RIDDLES[:2], _RIDDLES[2:]


def app(example, lessons):
    return lessons or "No idea."


def metric(example, output):
    return "swordfish" in output, LESSON


def teacher(*operations):
    """A model that always proposes these operations, by default the lesson."""
    operations = [
        {"evidence": [1], **each} for each in operations or [{"op": "add", "text": LESSON}]
    ]

    def script(prompt):
        if not prompt.schema:
            return "".join(f"<lesson>{each['text']}</lesson>" for each in operations)
        return {"operations": operations} if prompt.schema == "Distillation" else None

    return ScriptedModel(script)
