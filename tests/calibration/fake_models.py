"""Scripted models for calibration. The animal model is strongly biased, and follows letters and clues."""

import json
import math
import random
import re

from core.backends.base import Enumeration
from core.prompt.model import Facet, Option, PromptSpec
from tests.support.fake_models import ScriptedBackend

BIRDS = ["Eagle", "Emu", "Owl", "Parrot", "Penguin", "Pigeon", "Sparrow", "Swan", "Stork", "Crow", "Crane"]
MAMMALS = ["Lion", "Cat", "Camel", "Dog", "Donkey", "Elephant", "Otter", "Ox", "Panda", "Seal", "Sloth"]
MAMMALS += ["Lemur", "Cougar"]
ANIMALS = MAMMALS + BIRDS
ALIASES = {"Puma": "Cougar"}
UNLISTED_ANIMAL = "Sloth"
POPULARITY = {name: 0.5**rank for rank, name in enumerate(ANIMALS)}
KIND_FACET = Facet(
    name="Kind",
    options=(
        Option(text="It is a bird.", label="Bird", weight=3),
        Option(text="It is a mammal.", label="Mammal", weight=1),
    ),
)


def build_animal_prompt(pinned=False):
    return PromptSpec(request="Name an animal.", facets=[KIND_FACET.replace(pinned=pinned)], max_tokens=40)


def find_matching_animals(text):
    names = BIRDS if "is a bird" in text else MAMMALS if "is a mammal" in text else ANIMALS
    if letter := re.search(r"the letter (\w)", text):
        names = [name for name in names if name.startswith(letter[1])]
    if cage := re.search(r"in cage (\d+)", text):
        names = [name for name in names if name == ANIMALS[int(cage[1])]]
    return names


def get_reply_distribution(text):
    if not (names := find_matching_animals(text)):
        return {"Invalid": 0.5, "Xanadu": 0.5}
    total = sum(POPULARITY[name] for name in names)
    p = {name: 0.97 * POPULARITY[name] / total for name in names}
    return p | {"Lion": p.get("Lion", 0) + 0.02, "Dragon": 0.01}


def is_animal(name):
    return ALIASES.get(name, name) in ANIMALS


def _format_verdicts(text, is_correct):
    names = re.findall(r"^- (.+)$", text, re.MULTILINE)
    verdicts = [{"answer": n, "correct": is_correct(n), "standard_name": ALIASES.get(n, n)} for n in names]
    return json.dumps({"answers": verdicts})


def generate_animal_reply(request):
    text, kind = request.messages[-1].content, request.id.partition("/")[0]
    answer = text.rpartition("Answer: ")[2]
    if kind == "facet":
        sentences = {"Alike": "It looks like a swan.", "Other": "It looks ordinary."}
        options = [{"label": label, "sentence": text, "percent": 50} for label, text in sentences.items()]
        return json.dumps({"name": "Likeness", "options": options})
    if kind == "list":
        names = [name for name in find_matching_animals(text) if name != UNLISTED_ANIMAL]
        return "; ".join([*names, *["Puma"] * ("alphabetical" in text), "Dragon"])
    if kind == "decoys":
        return "Not animals: Table; Rose; Granite"
    if kind == "check":
        return _format_verdicts(text, is_animal)
    if kind == "name":
        return "Lion" if answer == "Lemur" else ALIASES.get(answer, answer)  # one deliberate error
    if kind == "clue":
        reveals_answer = answer == "Stork" and "best-known fact" in request.messages[0].content
        cage = ANIMALS.index(ALIASES.get(answer, answer))
        return "Storks bring babies." if reveals_answer else f"It lives in cage {cage}."
    if kind == "judge":
        return json.dumps(dict.fromkeys(request.schema["properties"], "unclear"))
    p = get_reply_distribution(text)
    return random.Random(request.seed).choices(list(p), list(p.values()))[0]


class LocalAnimalModel(ScriptedBackend):
    """The animal model with exact probabilities. `score_calls` holds each call's {prompt text: replies}."""

    def __init__(self):
        super().__init__(generate_animal_reply)
        self.score_calls = []

    def fingerprint(self, messages):
        return messages[-1].content

    def explore(self, prompts, temperatures, bound, budget):
        for index, messages in enumerate(prompts):
            likely = {
                reply: p for reply, p in get_reply_distribution(messages[-1].content).items() if p > 1e-3
            }
            yield index, [Enumeration(likely, 1 - sum(likely.values()))] * len(temperatures)

    def score_reply_sets(self, prompts, reply_sets, temperatures):
        self.score_calls.append(
            {m[-1].content: replies for m, replies in zip(prompts, reply_sets, strict=True)}
        )
        for index, replies in reversed(list(enumerate(reply_sets))):
            p = get_reply_distribution(prompts[index][-1].content)
            yield index, [[math.log(p[r]) if r in p else -math.inf for r in replies]] * len(temperatures)

    def choose(self, prompts, choices):
        for index, messages in enumerate(prompts):
            validity = re.search(r'Is "(.+)" a correct', messages[-1].content)
            alias = re.search(r'Are "(.+)" and "(.+)" two names', messages[-1].content)
            is_yes = (validity and is_animal(validity[1])) or (alias and ALIASES.get(alias[1]) == alias[2])
            p_yes = 0.999 if is_yes else 0.001
            yield index, [p_yes, *[1 - p_yes] * (len(choices) - 1)]


def build_biased_script(names):
    """Return a script that favors the first of `names`, and follows letters and clues."""

    def generate_reply(request):
        text, kind = request.messages[-1].content, request.id.partition("/")[0]
        if kind == "check":
            return _format_verdicts(text, lambda name: name in names)
        if kind == "clue":
            return f"It has tag{names.index(text.rpartition('Answer: ')[2])}."
        if kind not in ("list", "pilot"):
            return generate_animal_reply(request)
        letter, tag = re.search(r"starts with the \w+ (.)", text), re.search(r"tag(\d+)", text)
        matches = [names[int(tag[1])]] if tag else names
        matches = [name for name in matches if not letter or name.upper().startswith(letter[1])]
        if kind == "list":
            return "; ".join(matches[:300])
        return (
            matches[int(len(matches) * random.Random(request.seed).random() ** 8)] if matches else "Invalid"
        )

    return generate_reply
