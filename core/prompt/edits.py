"""Pure edits of a prompt. Facet and option ids are preserved."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from statistics import fmean
from typing import Any

from core.errors import InputError
from core.inputs.numbers import parse_weight
from core.limits import MAX_FACETS
from core.prompt.distribution import StratumDistribution
from core.prompt.model import Facet, FacetState, PromptSpec, ShareOverride, StratumEntry

SHARE_TOLERANCE = 1e-5
MAX_SOLVER_ITERATIONS = 300


def make_unique_name(name: str, used_names: Collection[str]) -> str:
    candidate, number = name, 1
    while candidate in used_names:
        number += 1
        candidate = f"{name} ({number})"
    return candidate


def build_binary_facet(
    name: str, if_true: str, if_false: str, share_true: float, reasoning: str = ""
) -> Facet:
    """Build the paper's True/False property, with one sentence for each side."""
    if not if_true.strip() or not if_false.strip():
        raise InputError("A property needs a sentence for each side. Fill in both.")
    options = [
        {"text": if_true, "weight": share_true, "label": "True"},
        {"text": if_false, "weight": round(1 - share_true, 12), "label": "False"},
    ]
    return Facet.validate_input({"name": name, "options": options, "reasoning": reasoning})


def build_facet_from_rows(name: str, rows: Sequence[Mapping[str, Any]]) -> Facet:
    """Build a facet from `label`, `text`, `weight` and `id` cells. An empty `text` derives from `label`."""
    if not name.strip():
        raise InputError("The facet has no name. Type one.")
    if len(rows) < 2:
        raise InputError(f'"{name}" needs at least two options. Add another row.')
    ids = {row["id"] for row in rows if row.get("id")}
    options = []
    for row in rows:
        if not (label := row["label"].strip() or row["text"].strip()):
            raise InputError(f'An option of "{name}" has no label. Type one, or delete its row.')
        ids.add(option_id := row.get("id") or make_unique_name(label, ids))
        text = row.get("text", "").strip() or f"{name.strip()}: {label}."
        options.append({"id": option_id, "label": label, "text": text, "weight": row["weight"]})
    return Facet.validate_input({"name": name, "options": options})


def replace_facet(prompt: PromptSpec, facet: Facet) -> PromptSpec:
    return prompt.replace(facets=[facet if old.id == facet.id else old for old in prompt.facets])


def count_crossed_facets(prompt: PromptSpec) -> int:
    """Count the facets outside the topic tree, to which `MAX_FACETS` applies."""
    return sum(not facet.level for facet in prompt.facets)


def add_facet(prompt: PromptSpec, facet: Facet) -> PromptSpec:
    if not facet.level and count_crossed_facets(prompt) >= MAX_FACETS:
        raise InputError(f"A prompt holds at most {MAX_FACETS} facets, dropped ones included. Remove some.")
    facet = facet.replace(
        id=make_unique_name(facet.id, {old.id for old in prompt.facets}),
        name=make_unique_name(facet.name, {n for old in prompt.facets for n in (old.name, old.level)}),
    )
    strata = [entry.replace(draw=(*entry.draw, facet.id)) for entry in prompt.strata]
    return prompt.replace(facets=[*prompt.facets, facet], strata=strata)


def remove_facet(prompt: PromptSpec, facet_id: str) -> PromptSpec:
    return replace_facets(prompt, [facet for facet in prompt.facets if facet.id != facet_id])


def set_options(prompt: PromptSpec, facet_id: str, rows: Sequence[Mapping[str, Any]]) -> PromptSpec:
    """Replace a facet's options. The rows' weights become its drawn shares."""
    facet, shares = prompt.get_facet(facet_id), get_slider_shares(prompt, facet_id)
    typed = build_facet_from_rows(facet.column_name, rows)
    typed_shares = typed.get_target_shares()
    if typed_shares.keys() == shares.keys() and _are_close(typed_shares, shares):
        options = [facet.get_option(o.id).reword(o.text, o.label) for o in typed.options]
        return replace_facet(prompt, facet.replace(options=options))
    facets = [facet.replace(options=typed.options) if old is facet else old for old in prompt.facets]
    return set_drawn_shares(replace_facets(prompt, facets), facet_id, typed_shares)


def complete_shares(typed: Sequence[str], previous: Sequence[float | None]) -> list[float]:
    """Return each row's share. `typed` is a percentage, or "" for a row that takes part of the remainder.

    Such rows keep their `previous` proportions; None marks a new row. If every row is typed, the numbers
    are relative weights, such as counts.
    """
    weights = {i: parse_weight(t.removesuffix("%"), f"Row {i + 1}") for i, t in enumerate(typed) if t}
    if untyped := {index: share for index, share in enumerate(previous) if index not in weights}:
        if (remainder := 100 - sum(weights.values())) < -SHARE_TOLERANCE:
            raise InputError("The typed shares exceed 100%. Lower them, or type a count in every row.")
        default = fmean([share for share in untyped.values() if share] or [1])
        is_all_zero = all(share == 0 for share in untyped.values())
        parts = {i: default if share is None or is_all_zero else share for i, share in untyped.items()}
        weights |= {i: max(remainder, 0) * part / sum(parts.values()) for i, part in parts.items()}
    total = sum(weights.values()) or 1
    return [round(weights[index] / total, 12) for index in range(len(typed))]


def replace_facets(prompt: PromptSpec, facets: Sequence[Facet]) -> PromptSpec:
    """Set `facets`, and remove whatever refers to a facet or option that no longer exists."""
    retained: dict[str, Facet] = {}
    pairs: set[tuple[str, str]] = set()
    for facet in facets:
        if facet.parent is None or (facet.parent.facet, facet.parent.option) in pairs:
            retained[facet.id] = facet
            pairs |= {(facet.id, option.id) for option in facet.options}
    strata = [
        entry.replace(fix=fix, draw=[facet for facet in entry.draw if facet in retained])
        for entry in prompt.strata
        if (fix := {f: o for f, o in entry.fix.items() if f in retained}).items() <= pairs
    ]
    overrides = [rule for rule in prompt.overrides if rule.when.items() <= pairs]
    return prompt.replace(facets=list(retained.values()), strata=strata, overrides=overrides)


def set_pinned(prompt: PromptSpec, facet_id: str, pinned: bool) -> PromptSpec:
    return replace_facet(prompt, prompt.get_facet(facet_id).replace(pinned=pinned))


def set_override(prompt: PromptSpec, when: Sequence[tuple[str, str]], share: float | None) -> PromptSpec:
    """Give the strata that match `when` a `share` of all draws. Zero forbids them; None removes the rule."""
    if len(dict(when)) < len(when):
        raise InputError("A stratum has one option of each facet. Choose at most one from each.")
    others = [rule for rule in prompt.overrides if rule.when != dict(when)]
    added = [] if share is None else [ShareOverride.validate_input({"when": dict(when), "share": share})]
    return prompt.replace(overrides=[*others, *added])


def set_state(prompt: PromptSpec, facet_id: str, state: FacetState) -> PromptSpec:
    prompt = replace_facet(prompt, prompt.get_facet(facet_id).replace(state=state))
    if state is FacetState.ACTIVE and not any(facet_id in (*e.fix, *e.draw) for e in prompt.strata):
        return prompt.replace(strata=[entry.replace(draw=(*entry.draw, facet_id)) for entry in prompt.strata])
    return prompt


def reword_facet(prompt: PromptSpec, facet_id: str, name: str, sentences: Sequence[str]) -> PromptSpec:
    facet = prompt.get_facet(facet_id)
    options = [
        option.reword(text, text if option.label == option.text else option.label)
        for option, text in zip(facet.options, sentences, strict=True)
    ]
    return replace_facet(prompt, facet.replace(name=name, options=options))


def get_slider_shares(prompt: PromptSpec, facet_id: str) -> dict[str, float]:
    """Return the shares of the draws, by option id. A corrected facet gives its target, unless overridden."""
    facet = prompt.get_facet(facet_id)
    is_fixed = any(facet_id in entry.fix for entry in prompt.strata)
    if (
        not facet.pinned
        and facet in prompt.get_active_facets()
        and (is_fixed or _is_overridden(prompt, facet))
    ):
        marginal = StratumDistribution(prompt).compute_marginal(facet_id)
        if any(marginal.values()):
            return marginal
    return facet.get_target_shares()


def _is_overridden(prompt: PromptSpec, facet: Facet) -> bool:
    """Return whether an override can move the facet's shares away from its weights."""
    if any(facet.id in rule.when for rule in prompt.overrides):
        return True
    children = (child for child in prompt.facets if child.parent and child.parent.facet == facet.id)
    return any(_is_overridden(prompt, child) for child in children)


def _are_close(shares: Mapping[str, float], other: Mapping[str, float]) -> bool:
    return all(abs(share - other[option]) < SHARE_TOLERANCE for option, share in shares.items())


def set_drawn_shares(prompt: PromptSpec, facet_id: str, shares: Mapping[str, float]) -> PromptSpec:
    """Like `set_shares`, but solve for the weights that give `shares` once the overrides are applied."""
    result = set_shares(prompt, facet_id, shares)
    facet = result.get_facet(facet_id)
    if not prompt.overrides:
        return result
    weights = target = facet.get_target_shares()
    for _ in range(MAX_SOLVER_ITERATIONS):
        drawn = get_slider_shares(result, facet_id)
        if _are_close(drawn, target):
            return result
        if any(share and not drawn[option] for option, share in target.items()):
            break
        weights = {o: weights[o] * share / drawn[o] if share else 0.0 for o, share in target.items()}
        weights = {option: weight / sum(weights.values()) for option, weight in weights.items()}
        result = set_shares(result, facet_id, weights)
    raise InputError(
        f'No weights give "{facet.name}" those shares together with the strata that are forbidden or set by '
        "hand. Choose other shares, or remove that override."
    )


def toggle_pin(prompt: PromptSpec, facet_id: str) -> PromptSpec:
    """Pin or unpin a facet at the shares with which it is drawn now."""
    shares = get_slider_shares(prompt, facet_id)
    toggled = set_pinned(prompt, facet_id, not prompt.get_facet(facet_id).pinned)
    is_unchanged = _are_close(get_slider_shares(toggled, facet_id), shares)
    return toggled if is_unchanged else set_drawn_shares(toggled, facet_id, shares)


def set_shares(prompt: PromptSpec, facet_id: str, shares: Mapping[str, float]) -> PromptSpec:
    """Set a facet's shares by option id. This clears the facet's corrections."""
    facet = prompt.get_facet(facet_id)
    facet = facet.replace(options=[o.replace(weight=shares[o.id], correction=None) for o in facet.options])
    prompt = replace_facet(prompt, facet)
    if facet.pinned:
        return prompt  # `StratumDistribution` fits the strata list to pinned shares
    entries = [entry for entry in prompt.strata if facet_id in entry.fix]
    total, target = sum(entry.weight for entry in entries), facet.get_target_shares()
    weights: dict[str, list[float]] = defaultdict(list)  # of the entries, by fixed option
    for entry in entries:
        weights[entry.fix[facet_id]].append(entry.weight)
    totals = {option: sum(values) for option, values in weights.items()}

    def rescale_entry(entry: StratumEntry) -> StratumEntry:
        option = entry.fix[facet_id]
        fraction = entry.weight / totals[option] if totals[option] else 1 / len(weights[option])
        return entry.replace(weight=total * target[option] * fraction)

    strata = [rescale_entry(entry) if facet_id in entry.fix else entry for entry in prompt.strata]
    if entries and not any(facet_id in entry.draw for entry in prompt.strata):
        # An option that no entry fixes needs its own entry, or its share would stay at zero.
        strata += [
            StratumEntry(weight=total * share, fix={facet_id: option}, reason="Set by hand.")
            for option, share in target.items()
            if share and option not in totals
        ]
    return prompt.replace(strata=strata)
