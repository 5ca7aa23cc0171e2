"""A support desk with three prompts: one routes a ticket, one picks a remedy, and one replies.

Each step has a house rule that its prompt does not state, and that only `grade` knows.
The client, from `pip install openai`, reads OPENAI_API_KEY and OPENAI_BASE_URL.
"""

import os

from openai import OpenAI

import ksi

MODEL = os.environ.get("DESK_MODEL", "gpt-5.4-mini")
PROMPTS = {
    "route": "Name the queue for this ticket, in one word: shipping, quality or claims.",
    "decide": "Name the remedy for this ticket, in one word: refund, replacement or voucher.",
    "draft": "Write a reply of two sentences that offers the customer the remedy.",
}
SIGNATURE = "The Kitchen Desk"

client = OpenAI()


def answer(ticket, lessons):
    messages, responses = {}, []

    def ask(step, text):
        messages[step] = [
            {"role": "system", "content": f"{PROMPTS[step]}\n\n{lessons.for_step(step)}"},
            {"role": "user", "content": text},
        ]
        responses.append(client.chat.completions.create(model=MODEL, messages=messages[step]))
        messages[step].append(reply := responses[-1].choices[0].message)
        return (reply.content or "").strip()

    queue = ask("route", ticket["text"]).lower().strip(".")
    remedy = ask("decide", ticket["text"]).lower().strip(".")
    reply = ask("draft", f"{ticket['text']}\nRemedy: {remedy}")
    output = {"queue": queue, "remedy": remedy, "reply": reply}
    return ksi.RuntimeResult(output, messages=messages, usage=responses)


def grade(ticket, output):
    """Each step earns a third, so that a lesson for one step shows as a gain."""
    checks = {
        "route": (output["queue"] == ticket["queue"], f"The queue is {ticket['queue']}."),
        "decide": (output["remedy"] == ticket["remedy"], f"The remedy is {ticket['remedy']}."),
        "draft": (SIGNATURE in output["reply"], f'A reply is signed "{SIGNATURE}".'),
    }
    passed = {step: is_right for step, (is_right, _) in checks.items()}
    feedback = " ".join(text for is_right, text in checks.values() if not is_right)
    return {"score": sum(passed.values()) / 3, "feedback": feedback, **passed}


# Damage in transit goes to claims, and a late order earns a voucher.
_PROBLEMS = {
    "My {} arrived broken in a crushed box.": ("claims", "replacement"),
    "My {} arrived two weeks late.": ("shipping", "voucher"),
    "My {} wore out after a month.": ("quality", "replacement"),
}
_ITEMS = ["kettle", "pan", "teapot", "grater", "whisk", "ladle", "sieve", "toaster", "jug", "wok"]
_TICKETS = [
    {"text": problem.format(item), "queue": queue, "remedy": remedy}
    for item in _ITEMS
    for problem, (queue, remedy) in _PROBLEMS.items()
]
TRAIN, TEST = _TICKETS[:18], _TICKETS[18:]
