"""One card per facet on the Strata page."""

from collections.abc import Callable

import streamlit as st

from core.prompt.distribution import StratumDistribution
from core.prompt.edits import get_slider_shares, remove_facet, set_state, toggle_pin
from core.prompt.model import Facet, FacetState
from pages.components.common.formatting import escape_markdown, format_percent
from pages.components.common.page_layout import build_edit_callback
from pages.components.prompt.facet_editor import show_edit_dialog
from pages.components.prompt.share_sliders import render_facet_sliders
from simplestrat.prompts.library import Version

MAX_CARD_OPTIONS = 6
PIN_HELP = "Make these shares a target. Redraws, overrides and proposals then leave them as they are."
WATCH_HELP = "Keep it out of the prompts, but measure it on the Audit page."


def render_facet_card(version: Version, facet: Facet) -> None:
    prompt = version.prompt
    is_watched, is_active = facet.state is FacetState.WATCHED, facet in prompt.get_active_facets()
    with st.container(border=True, gap="xsmall", key=f"card/{version.prompt_id}/{facet.id}"):
        badges = " :blue-badge[:material/push_pin: pinned]" if facet.pinned else ""
        badges += " :gray-badge[watched]" if is_watched else ""
        st.markdown(f"**{escape_markdown(facet.name)}**{badges}")
        if facet.parent:
            [(name, label)] = prompt.get_labels([(facet.parent.facet, facet.parent.option)]).items()
            note = "" if is_watched or is_active else " That facet is not active, so nor is this."
            st.caption(escape_markdown(f"Only where “{name}” is “{label}”.{note}"))
        if prompt.strata and is_active:
            omitted_share = StratumDistribution(prompt).compute_joint([facet.id]).get((), 0)
            if omitted_share > 1e-9:
                percent = format_percent(1 - omitted_share)
                st.caption(f"It stands in {percent} of the prompts. These are its shares of those.")
        if len(facet.options) == 2:
            st.markdown(_format_options(facet, get_slider_shares(prompt, facet.id), "**"))
        render_facet_sliders(version, facet, labelled=False)
        if (draw_shares := facet.get_draw_shares()) != facet.get_target_shares():
            draw_shares = StratumDistribution(prompt).compute_marginal(facet.id) if is_active else draw_shares
            drawn = ", ".join(f"{option.label} {draw_shares[option.id]:.0%}" for option in facet.options)
            note = f"Corrected for uneven adherence: drawn as {drawn}. Moving a slider clears this."
            st.caption(escape_markdown(note))
        with st.container(horizontal=True, gap="small"):
            _render_card_actions(version, facet)


def _format_options(facet: Facet, shares: dict[str, float], emphasis: str = "") -> str:
    return "  \n".join(
        f"{emphasis}:primary[{format_percent(shares[option.id])}]{emphasis} {escape_markdown(option.text)}"
        + (f" :gray[The model gave {escape_markdown(', '.join(option.examples))}.]" * bool(option.examples))
        for option in facet.options[:MAX_CARD_OPTIONS]
    )


def _render_card_actions(version: Version, facet: Facet) -> None:
    key, is_watched = f"{version.prompt_id}/{facet.id}", facet.state is FacetState.WATCHED
    if facet.reasoning:
        with st.popover("Reasoning", type="tertiary"):
            st.text(facet.reasoning)
    if st.button("Reword", key=f"reword/{key}", type="tertiary", icon=":material/edit:"):
        show_edit_dialog(version, facet)
    on_pin = build_edit_callback(version, lambda prompt: toggle_pin(prompt, facet.id))
    next_state = FacetState.ACTIVE if is_watched else FacetState.WATCHED
    toggle_watch = _build_state_callback(version, facet, next_state)
    for label, icon, hint, callback in (
        ("Unpin" if facet.pinned else "Pin", "push_pin", PIN_HELP, on_pin),
        ("Use" if is_watched else "Watch", "visibility", None if is_watched else WATCH_HELP, toggle_watch),
        ("Delete", "delete", None, _build_state_callback(version, facet, FacetState.DROPPED)),
    ):
        st.button(label, f"{icon}/{key}", hint, callback, type="tertiary", icon=f":material/{icon}:")


def _build_state_callback(version: Version, facet: Facet, state: FacetState) -> Callable[[], None]:
    return build_edit_callback(version, lambda prompt: set_state(prompt, facet.id, state))


def render_dropped_facets(version: Version) -> None:
    dropped = [facet for facet in version.prompt.facets if facet.state is FacetState.DROPPED]
    if dropped:
        with st.expander(f"Dropped properties ({len(dropped)})"):
            for facet in dropped:
                _render_dropped_card(version, facet)


def _render_dropped_card(version: Version, facet: Facet) -> None:
    with st.container(border=True, gap="xsmall"):
        options = _format_options(facet, facet.get_target_shares())
        st.markdown(f"**{escape_markdown(facet.name)}**  \n{options}")
        st.caption("  \n".join(map(escape_markdown, facet.reasoning.splitlines())))
        with st.container(horizontal=True):
            activate = _build_state_callback(version, facet, FacetState.ACTIVE)
            st.button("Bring back", key=f"back/{facet.id}", on_click=activate)
            remove = build_edit_callback(version, lambda prompt: remove_facet(prompt, facet.id))
            st.button("Remove from the list", key=f"remove/{facet.id}", type="tertiary", on_click=remove)
