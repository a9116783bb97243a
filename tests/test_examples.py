"""A first launch, with no model available."""

import gzip

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from core.prompt.tree import has_tree
from storage.database import EXAMPLES_PATH, get_engine
from storage.prompts import list_prompts
from storage.tables import Base
from tests.support.pages import get_text, open_page


@pytest.fixture(autouse=True)
def use_new_data_directory(monkeypatch):
    monkeypatch.delenv("SIMPLESTRAT_DATABASE_URL")
    monkeypatch.setattr(
        "simplestrat.jobs.context.create_backend", lambda *_: pytest.fail("a model was opened")
    )


def test_request_page_lists_examples_with_their_model():
    app = open_page("request")
    assert "Name a US state." in get_text(app.subheader)
    assert get_text(app.caption).count("SmolLM3-3B") == 7  # 5 examples, the chart and the planner
    assert "support chat" in get_text(app.subheader)
    assert len(app.get("plotly_chart")) == 2


@pytest.mark.parametrize("page", ["compare", "exact"])
def test_examples_render_charts_before_and_after_edit(page):
    examples = [pair for pair in list_prompts(recorded=True) if not has_tree(pair[1].prompt)]
    assert len(examples) == 4
    for _, version in examples:
        assert open_page(page, version=version.id).get("plotly_chart")
        strata = open_page("strata", version=version.id)
        if not strata.slider:  # letters and clues are too many for sliders, so edit the proposal
            strata = open_page("strata", version=version.parent_id)
        strata.slider[0].set_value(83).run()
        assert strata.session_state["version_id"] > version.id
        assert open_page(page, version=strata.session_state["version_id"]).get("plotly_chart")


@pytest.mark.parametrize("page", ["strata", "generate", "audit"])
def test_open_ended_example_shows_its_tree_dataset_and_audit(page):
    [version] = (version for _, version in list_prompts(recorded=True) if has_tree(version.prompt))
    app = open_page(page, version=version.id)
    assert app.get("plotly_chart") or app.dataframe
    assert not app.error


def test_examples_database_migrates_to_current_schema():
    open_page("history")
    with get_engine().connect() as connection:
        differences = compare_metadata(MigrationContext.configure(connection), Base.metadata)
    assert [change for change in differences if not change[0].startswith("remove_")] == []


def test_examples_database_contains_no_local_paths():
    content = gzip.decompress(EXAMPLES_PATH.read_bytes())
    assert b"SmolLM3-3B" in content
    assert not [
        directory for directory in (b"/home/", b"/root/", b"/tmp/", b"/Users/") if directory in content
    ]
