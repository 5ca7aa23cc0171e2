"""How often `exact` agrees with the verdicts that were published with real model outputs.

Each set of questions is loaded as a table, with no flag but the file. DATA holds checkouts of
Qwen2.5-Math, MMLU-Pro, grade-school-math and BIG-Bench-Hard.
"""

import argparse
import json
import resource
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import count, cycle, islice
from pathlib import Path

import ksi
from ksi.tasks import mathematics
from ksi.tasks.loaders import load_tasks_for_source

THREADS = 25


def load(path):
    return load_tasks_for_source(task_source="table", tasks_path=path)


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def load_rows(rows):
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(rows, file)
        file.flush()
        return load(file.name)


def math(data):
    path = data / "Qwen2.5-Math/evaluation/data/eval_rm_maj_example/math_cot_100.jsonl"
    for task, row in zip(load(path), json_lines(path), strict=True):
        for reply, verdict in zip(row["code"], row["score"], strict=True):
            yield "MATH", task, reply, verdict


def mmlu_pro(data):
    for path in sorted((data / "MMLU-Pro/eval_results").glob("*.zip")):
        archive = zipfile.ZipFile(path)
        rows = [row for row in json.loads(archive.read(archive.namelist()[0])) if "pred" in row]
        name = "MMLU-Pro, " + path.stem.removeprefix("model_outputs_")
        for task, row in zip(load_rows(rows), rows, strict=True):
            reply = row.get("model_outputs") or row.get("generated_text") or ""
            yield name, task, reply, row["pred"] == row["answer"]


def gsm8k(data):
    folder = data / "grade-school-math/grade_school_math/data"
    outputs = json_lines(folder / "example_model_solutions.jsonl")
    for task, row in zip(load(folder / "test.jsonl"), outputs, strict=True):
        for each in row.values():
            if isinstance(each, dict):
                yield "GSM8K", task, each["solution"], each["is_correct"]


def bbh(data):
    """Only totals were published, so a verdict goes by the text after the last "answer is"."""
    folder = data / "BIG-Bench-Hard"
    for path in sorted(folder.glob("code-davinci-002-outputs/*-cot/*0.json")):
        outputs = json.loads(path.read_text())["outputs"]
        tasks = load(folder / "bbh" / f"{path.name.partition('_few_shot')[0]}.json")
        for task, row in zip(tasks, outputs, strict=True):
            stated = row["prediction"].rpartition("answer is ")[2].strip().removesuffix(".")
            yield "BIG-Bench Hard", task, row["prediction"], stated == row["target"]


SETS = {each.__name__: each for each in (math, mmlu_pro, gsm8k, bbh)}


def agreement(cases, shown):
    evaluator, counts = ksi.build_evaluator("exact"), {}
    for name, task, reply, verdict in cases:
        result = evaluator.evaluate(task=task, model_output=reply)
        tally = counts.setdefault(name, {"agree": 0, "only we pass": 0, "only they pass": 0})
        kind = "only they pass" if verdict else "only we pass"
        kind = "agree" if result.get("resolved") == verdict else kind
        tally[kind] += 1
        if kind != "agree" and tally[kind] <= shown:
            print(f"  {kind}: {task.metadata['answer'][-40:]!r} {reply[-200:]!r}")
    for name, tally in counts.items():
        print(f"{name}: {tally['agree'] / sum(tally.values()):.2%} {tally}")


def cpu_seconds():
    """Of this process, and of its children that have ended."""
    return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def college_math(data):
    """Each answer in other words, then each with a neighbour's answer. None is equal as text."""
    tasks = load(data / "Qwen2.5-Math/evaluation/data/college_math/test.jsonl")
    right = [task.metadata["answer"].replace("$", "") for task in tasks]
    given = [f"\\left({each}\\right)" for each in right] + right[1:] + right[:1]
    return zip(cycle(tasks), cycle(right), cycle(given))


def short_expressions(data):
    """Quick to compare, so that KSI's own share is largest. None repeats or is equal as text."""
    for n in count(2):
        right, given = [
            (f"x+{n}", f"{n}+x"),
            (f"{n}\\sqrt{{2}}", f"\\sqrt{{{2 * n * n}}}"),
            (f"\\frac{{\\pi}}{{{n}}}", f"\\pi/{n}"),
            (f"{n}\\pi", f"{n + 1}\\pi"),
        ][n % 4]
        yield ksi.TaskSpec("t", metadata={"answer": right, "answer_match": "math"}), right, given


WORKLOADS = {each.__name__: each for each in (short_expressions, college_math)}


def speed(cases):
    """The library reads whole replies as its own manual shows. Both times include its import."""
    evaluator, start = ksi.build_evaluator("exact"), cpu_seconds()

    def grade(case):
        return evaluator.evaluate(task=case[0], model_output=f"So it is $\\boxed{{{case[2]}}}$.")

    with ThreadPoolExecutor(THREADS) as pool:
        unscored = sum("resolved" not in result for result in pool.map(grade, cases))
    mathematics.close()
    ours, start = cpu_seconds() - start, cpu_seconds()
    from math_verify import parse, verify

    for _, expected, answer in cases:
        verify(parse(f"${expected}$"), parse(f"So it is $\\boxed{{{answer}}}$."))
    theirs = cpu_seconds() - start
    print(f"{len(cases):,} answers, {unscored} unscored: {ours:.1f} s of CPU time")
    print(f"math-verify alone: {theirs:.1f} s. Ratio: {ours / theirs:.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--show", type=int, default=0, help="disagreements of each kind to print")
    parser.add_argument("--speed", type=int, default=0, help="also time this many answers")
    parser.add_argument("--workload", choices=WORKLOADS, default="short_expressions")
    args = parser.parse_args()
    for name in args.sets:
        agreement(SETS[name](args.data), args.show)
    if args.speed:
        speed(list(islice(WORKLOADS[args.workload](args.data), args.speed)))


if __name__ == "__main__":
    main()
