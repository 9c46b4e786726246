import ast
import inspect
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from polyurn.cli import main
from polyurn.design import allowed

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
TOPICS, GUIDES = sorted(DOCS.glob("*.md")), sorted(DOCS.glob("guides/*.md"))


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


PAGES = [ROOT / "README.md", *TOPICS]
WITH_PYTHON = [page for page in PAGES if blocks(page, "python")]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def links(page):
    """Each link inside the repository, as a path and an anchor."""
    found = [link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", prose(page)) if "://" not in link]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in found]


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{slug}-{seen}" if (seen := slugs[:place].count(slug)) else slug for place, slug in enumerate(slugs)}


@pytest.mark.parametrize("page", PAGES + GUIDES, ids=name_of)
def test_a_page_s_links_resolve(page):
    broken = [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]
    assert broken == []


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    assert {page.resolve() for page in TOPICS + GUIDES if page != index} - {to for to, _ in links(index)} == set()


@pytest.mark.parametrize("page", WITH_PYTHON, ids=name_of)
def test_a_page_s_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks(page, "python")), {})


def test_every_page_that_calls_polyurn_is_run():
    """The API page aside, whose examples are the doctests."""
    fenced = {page: "".join(page.read_text(encoding="utf-8").split("```")[1::2]) for page in PAGES}
    calling = {page for page, code in fenced.items() if re.search(r"\bpu\.\w+\(", code)}
    assert calling - {DOCS / "api.md"} == set(WITH_PYTHON) != set()


def write_study_for(guide):
    """The example study, with the columns of the guide's sample sheet."""
    example, place = pu.example(), np.arange(16)
    counts, samples = example.counts, example.samples
    if guide == "pairs-and-cages":
        samples = samples.with_columns(
            subject=np.char.add("P", (place % 8 + 1).astype(str)),
            visit=np.repeat(["before", "after"], 8),
            cage=np.char.add("C", (place // 2 + 1).astype(str)),
            diet=np.repeat(["chow", "fat"], 8),
        )
    elif guide == "time-course":
        samples = samples.with_columns(subject=np.char.add("P", (place // 4 + 1).astype(str)), day=place % 4 * 7)
    elif guide == "low-biomass":
        blanks = ["B1", "B2", "B3", "B4"]
        reagents = np.random.default_rng(0).poisson(20, (4, 300)) * (example.to_numpy().sum(axis=1) < 100)
        counts = counts.with_columns(**dict(zip(blanks, reagents, strict=True)))
        samples = pl.concat([samples, pl.DataFrame({"sample": blanks})], how="diagonal")
        samples = samples.with_columns(kind=np.repeat(["specimen", "blank"], [16, 4]), plate=np.tile([1, 2], 10))
    pu.Study(counts, samples, example.taxonomy).write(Path.cwd())


@pytest.mark.parametrize("guide", GUIDES, ids=name_of)
def test_a_guide_runs_in_python_and_in_the_shell(guide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_study_for(guide.stem)
    exec("\n".join(blocks(guide, "python")), {})
    commands = [shlex.split(line) for line in "".join(blocks(guide, "sh")).replace("\\\n", "").splitlines()]
    assert {program for program, *_ in commands} == {"polyurn"}
    for _, *arguments in commands:
        main([*arguments, "--no-plots"])


def test_the_calls_offered_to_r_users_exist_with_their_options():
    owners = {"pu": pu, "study": pu.example()}
    calls = re.findall(r"`((?:pu|study)\.\w+\(.*?\))`", prose(DOCS / "from-r.md"))
    assert len(calls) > 30
    for text in calls:
        call = ast.parse(text, mode="eval").body
        function = getattr(owners[call.func.value.id], call.func.attr)
        inspect.signature(function).bind(*call.args, **{keyword.arg: keyword.value for keyword in call.keywords})


def test_the_functions_listed_for_formulas_are_those_allowed():
    section = prose(DOCS / "formulas.md").partition("## Functions on the command line")[2]
    listed = re.findall(r"`(\w+)`", "".join(line for line in section.splitlines() if line.startswith("|")))
    assert sorted(listed) == sorted(allowed.FUNCTIONS + allowed.NUMPY_FUNCTIONS + allowed.NUMPY_CONSTANTS)


def test_the_api_reference_is_current():
    reference = runpy.run_path(str(ROOT / "scripts" / "api_reference.py"))["reference"]()
    assert [name for name in pu.__all__ if f"### `{name}`" not in reference] == []
    assert (DOCS / "api.md").read_text(encoding="utf-8") == reference, "run `python scripts/api_reference.py`"
