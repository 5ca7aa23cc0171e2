"""`ksi.improve` on the routing family, with an application that has its own OpenAI client.

python benchmarks/learning/application.py --data BANKING77 --base-url URL --model NAME

For each seed it learns, saves the lessons, and has a new process answer the hold-outs from that
folder alone.
"""

import multiprocessing
from argparse import ArgumentParser
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from families import routing
from openai import OpenAI

import ksi
from ksi.tasks.answers import labels_named


class Router:
    def __init__(self, args, seed):
        self.draw = routing(seed, args.data)
        self._model = args.model
        self._client = OpenAI(base_url=args.base_url, api_key="none")

    def app(self, row, lessons):
        prompt = f"{lessons}\n\n{self.draw.template.format(text=row.text)}".strip()
        response = self._client.chat.completions.create(
            model=self._model,
            messages=[{"role": "user", "content": prompt}],
            temperature=0,
            max_tokens=40,
        )
        return ksi.RuntimeResult(response.choices[0].message.content, usage=response)

    def metric(self, row, output):
        named = labels_named(output, {each.answer for each in self.draw.training})
        return named == [row.answer], f"The right queue is {row.answer}."


def solved_from_folder(args, seed, folder):
    router, lessons = Router(args, seed), ksi.load_knowledge(folder)
    outputs = ((row, router.app(row, lessons.for_task(row.text))) for row in router.draw.holdouts)
    return sum(router.metric(row, result.output)[0] for row, result in outputs)


def measure(args, seed):
    router, folder = Router(args, seed), args.out / f"lessons-{seed}"
    result = ksi.improve(
        router.app,
        router.metric,
        router.draw.training,
        holdout=router.draw.holdouts,
        input="text",
        model=f"openai-compatible/{args.model}",
        base_url=args.base_url,
        context_tokens=args.context_tokens,
        generations=1,
        max_concurrent_tasks=1,
        knowledge_db_path=args.out / f"{seed}.sqlite",
        resume=True,
    )
    result.lessons.save(folder)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        solved = process.submit(solved_from_folder, args, seed, folder).result()
    print(f"Seed {seed}\n{result}")
    print(
        f"From the folder, in a new process: {solved / len(router.draw.holdouts):.2f}\n", flush=True
    )


if __name__ == "__main__":
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder of Banking77")
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--model", required=True, help="the model's name on that server")
    parser.add_argument("--context-tokens", type=int, help="default: the server's")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runtime_state/application"))
    arguments = parser.parse_args()
    for each in arguments.seeds:
        measure(arguments, each)
