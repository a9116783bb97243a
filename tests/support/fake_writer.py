"""A scripted model for open-ended requests: it plans a tree, and repeats itself unless given a topic."""

import json
import random
import re

NOUNS = re.findall(
    r"\w+",
    "volcano piano taxes tennis cheese satellite wedding mosquito library chess glacier passport coffee "
    "subway dentist poetry lawyer umbrella wolves battery carpet museum election perfume harbour algebra "
    "circus helmet orchard laundry pirates vaccine mirror desert jazz plumbing honey prison yoga camera",
)
DEFAULT_ROW = "Good morning, I would be very grateful if somebody could help me with a problem today."


def generate_writer_reply(request):
    """List random nouns as options, accept every row as a judge, and write a row about the last note."""
    if request.id.startswith("tree/language"):
        return json.dumps({"language": "English"})
    if request.schema and request.id.startswith("tree/"):
        [(key, field)] = request.schema["properties"].items()
        rng, word_count = random.Random(request.seed), 1 if key == "topics" else 3
        return json.dumps({key: [" ".join(rng.sample(NOUNS, word_count)) for _ in range(field["minItems"])]})
    if request.id.startswith("judge"):
        return json.dumps(dict.fromkeys(request.schema["properties"], "1"))
    path = re.findall(
        r"^(?:Topic|Situation|Detail|Variant|Intent): (.*)", request.messages[-1].content, re.MULTILINE
    )
    return f"So, {path[-1]}: what is one to do about {path[-1]}?" if path else DEFAULT_ROW
