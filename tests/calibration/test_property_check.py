"""A first proposal keeps only the properties that split the model's own answers."""

import json

import pytest

import simplestrat
from core.calibration.property_check import UNTESTED_NOTE
from core.prompt.distribution import StratumDistribution
from core.prompt.model import FacetState
from tests.calibration.fake_models import ANIMALS, BIRDS, MAMMALS, generate_animal_reply
from tests.calibration.helpers import compute_true_distribution, compute_true_kl
from tests.support.fake_models import generate_state_reply

KIND = ("Kind", "It is a bird.", "It is a mammal.")
FEATHERS = ("Feathers", "It has feathers, so it is a bird.", "It has fur, so it is a mammal.")
RESTATED = ("Restated", "It is an animal.", "It is in cage 0 and is a bird.")
UNDECIDABLE = ("Undecidable", "It was named after a person.", "It was named after something else.")
REVEALING = ("Revealing", "It eats like a lion.", "It eats otherwise.")


def plan_animals(model, properties, kept="ABC"):
    """The review keeps the properties with the letters in `kept`, and holds the others in reserve."""

    def generate_reply(request):
        if request.id.startswith("brainstorm"):
            reply = json.loads(generate_state_reply(request))
            for idea, sentences in zip(reply["properties"], properties, strict=True):
                idea |= dict(zip(("question", "if_yes", "if_no"), sentences, strict=True))
            return json.dumps(reply)
        if request.id.startswith("review"):
            review = {"statement": "", "comment": "", "percent": 50, "same_split_as": "none"}
            return json.dumps(dict.fromkeys("ABCDE", review) | {"keep": list(kept)})
        return (generate_state_reply if request.id.startswith("forecast") else generate_animal_reply)(request)

    model.script = generate_reply
    return simplestrat.plan("Name an animal.", "hf/scripted", seed=0)


def get_drop_reasons(prompt):
    dropped = (facet for facet in prompt.facets.values() if facet.state is FacetState.DROPPED)
    return {facet.name: facet.reasoning.splitlines()[0] for facet in dropped}


def test_unsound_properties_get_no_weight_and_a_reserve_replaces_one(each_model):
    prompt = plan_animals(each_model, [RESTATED, UNDECIDABLE, REVEALING, KIND, UNDECIDABLE])
    reasons = get_drop_reasons(prompt)
    assert "“It is in cage 0 and is a bird.”, 100% of the likeliest replies" in reasons["Restated"]
    assert "the same answers on both sides, such as Lion" in reasons["Undecidable"]
    assert reasons["Revealing"] == "Dropped: It names an answer."
    distribution = StratumDistribution(prompt._spec)
    assert list(distribution.facets) == ["Kind", "First letter"]
    assert distribution.compute_joint(["First letter"])[()] == pytest.approx(0.25)
    birds, mammals = (option.examples for option in prompt.facets["Kind"].options)
    assert birds[0] in BIRDS and set(birds) <= set(BIRDS) and mammals[0] in MAMMALS
    assert f"It is a bird. ({birds[0]}" in repr(prompt)
    assert sum(compute_true_distribution(prompt._spec).values()) > 0.95
    assert compute_true_kl(prompt._spec) < compute_true_kl(prompt._spec.remove_strata()) / 2


def test_first_letters_replace_a_proposal_with_no_sound_property(local_model):
    prompt = plan_animals(local_model, [RESTATED, UNDECIDABLE, REVEALING, UNDECIDABLE, RESTATED])
    [letters] = prompt._spec.get_active_facets()
    assert [option.label for option in letters.options] == sorted({name[0] for name in ANIMALS})
    assert sum(request.id.startswith("brainstorm") for request in local_model.requests) == 1
    calibrated = prompt.calibrate(seed=0)
    assert [name for name in calibrated.facets if name.startswith("First letter")] == ["First letter"]
    assert compute_true_kl(calibrated._spec) < 0.1


def test_empty_combination_of_sound_properties_gets_no_weight(local_model, monkeypatch):
    def find_matching_animals(text):
        kinds = [names for word, names in (("a bird", BIRDS), ("a mammal", MAMMALS)) if word in text]
        return [] if len(kinds) == 2 else kinds[0] if kinds else ANIMALS

    monkeypatch.setattr("tests.calibration.fake_models.find_matching_animals", find_matching_animals)
    prompt = plan_animals(local_model, [KIND, FEATHERS, UNDECIDABLE, UNDECIDABLE, UNDECIDABLE])
    joint = StratumDistribution(prompt._spec).compute_joint(["Kind", "Feathers"])
    assert {
        tuple(option for _, option in stratum): share for stratum, share in joint.items()
    } == pytest.approx({("True", "True"): 0.125, ("False", "False"): 0.125, (): 0.75})


def test_examples_are_saved_and_cleared_by_rewording(local_model, tmp_path):
    prompt = plan_animals(local_model, [KIND, *[UNDECIDABLE] * 4])
    prompt.reword("Kind", {"True": "It flies."}).save(tmp_path / "prompt.json")
    reworded, unchanged = simplestrat.Prompt.load(tmp_path / "prompt.json").facets["Kind"].options
    assert (reworded.examples, unchanged.examples) == ((), ("Lion", "Cat", "Camel"))


def test_properties_are_marked_untested_if_the_model_lists_nothing(model):
    facets = simplestrat.plan("Name a US state.", "hf/scripted")._spec.get_active_facets()
    assert [facet.reasoning.splitlines()[-1] for facet in facets] == [UNTESTED_NOTE] * 3
