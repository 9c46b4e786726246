import inspect
import pickle
from xml.etree import ElementTree

import numpy as np
import polars as pl
import polyurn as pu
import pytest
from builders import study_of
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from polyurn.cli import main
from polyurn.plot.style import COLOURS, rendered

TAXONOMY = pl.DataFrame(
    {"feature": [*"wxyz"], "Phylum": ["P", "Q", "P", "Q"], "Genus": ["$a^$", "<b>\x01", "c", None]},
)
SAMPLES = pl.DataFrame(
    {"sample": [*"ABCD"], "group": ["u", "v", "u", None], "day": [3, 1, 2, 0], "site": ["m", "m", "n", "n"]}
)
COUNTS = np.array([[50, 10, 0, 1], [30, 10, 100, 1], [20, 20, 60, 1], [0, 60, 40, 1]])


@pytest.fixture
def small():
    return pu.Study(COUNTS, SAMPLES, TAXONOMY, tree="((z:1,w:2):1,(y:1,x:1):3);")


def test_bars_hold_each_taxon_s_share_in_the_order_asked_for(small):
    table = pu.bar_plot(small, rank="Phylum", by="group", order="day").table
    own = table.filter(taxon="P")
    assert own.select("group", "sample").rows() == [("u", "C"), ("u", "A"), ("v", "B"), ("(missing)", "D")]
    assert own["share"].to_list() == pytest.approx([0.3, 0.7, 0.3, 0.5])
    means = pu.bar_plot(small, rank="Phylum", by="group", mean=True).table
    assert means.filter(taxon="P")["share"].to_list() == pytest.approx([0.5, 0.3, 0.5])


def test_bars_add_up_across_the_others_and_across_facets(small):
    for options in ({"top": 1}, {"facet": "site"}, {"facet": "Phylum", "top": 2}, {"rank": "feature"}):
        totals = pu.bar_plot(small, **{"rank": "Genus"} | options).table.group_by("sample").agg(pl.sum("share"))
        assert totals["share"].to_list() == pytest.approx([1] * 4)


@pytest.mark.parametrize("samples", [100, 2001])
def test_a_taxon_s_area_is_its_total_share_however_many_bars_there_are(samples):
    counts = np.random.default_rng(0).poisson([[90], [30], [5]], (3, samples))
    panel = pu.bar_plot(study_of(counts, group=np.arange(samples) % 7), by="group").plot().axes[0]
    outlines = [layer.get_paths()[0].vertices.T for layer in panel.collections]
    areas = [abs(np.trapezoid(y, x)) for x, y in outlines]
    np.testing.assert_allclose(areas, (counts / counts.sum(axis=0)).sum(axis=1))


def test_a_heatmap_draws_each_value_beside_its_names(small):
    chart = pickle.loads(pickle.dumps(pu.heatmap(small, order="day", features=["y", "w"], annotate=["group"])))
    panel = chart.plot().axes[0]
    assert [text.get_text() for text in panel.get_xticklabels()] == [*"DBCA"]
    assert [text.get_text() for text in panel.get_yticklabels()] == ["y c", "w $a^$", "day", "group"]
    np.testing.assert_allclose(panel.images[0].get_array(), [[0.25, 0.2, 0.3, 0.2], [0.25, 0.1, 0, 0.5]])
    clr = pu.heatmap(small, transform="clr", features=["x"], order="sample").table["value"]
    np.testing.assert_allclose(clr, pu.transform(small, "clr").to_numpy()[1])


def test_a_heatmap_puts_like_samples_together():
    counts = np.random.default_rng(0).poisson(np.tile([[200, 5], [5, 200]], (3, 5)))
    order = pu.heatmap(study_of(counts)).table["sample"].unique(maintain_order=True)
    assert np.count_nonzero(np.diff([int(name[1:]) % 2 for name in order])) == 1


def test_rows_follow_the_tree_and_its_branch_lengths(small):
    chart = pu.tree_plot(small)
    assert chart.table["feature"].unique(maintain_order=True).to_list() == [*"zwyx"]
    ends = np.array([edge[-1] for edge in chart.plot().axes[0].collections[-1].get_segments()])
    tips = np.array([ends[ends[:, 1] == row + 0.5][0, 0] for row in range(4)])
    np.testing.assert_allclose((tips - tips[0]) / (tips[1] - tips[0]), [0, 1, 2, 2])


def test_without_a_tree_the_taxonomy_groups_the_strongest_effects():
    fit = pu.differential_abundance(pu.example(), "~ group + batch", method="linear")
    table = pu.tree_plot(fit, term=fit.terms[0], top=15).table
    assert sorted(table.rows()) == sorted(fit.of_term(fit.terms[0]).head(15).rows())
    assert table["Family"].rle().len() == table["Family"].n_unique()
    direct = pu.tree_plot(pu.example(), "~ group + batch", method=pu.Linear(), term=fit.terms[0], top=15)
    assert direct.table.equals(table)


@pytest.mark.parametrize(
    ("call", "options", "message"),
    [
        (pu.bar_plot, {"facet": "phylum"}, "Did you mean 'Phylum'"),
        (pu.bar_plot, {"top": 13}, "from 1 to 12"),
        (pu.heatmap, {"annotate": ["sight"]}, "not a column"),
        (pu.heatmap, {"features": []}, "from 1 to 300"),
        (pu.tree_plot, {"term": "group"}, "goes with a formula"),
        (pu.tree_plot, {"formula": "site", "by": "site"}, "abundances only"),
    ],
)
def test_mistakes_are_named(small, call, options, message):
    with pytest.raises(pu.InputError, match=message):
        call(small, **options)


def test_charts_keep_to_the_caller_s_axes(small):
    figure = Figure(figsize=(20, 10), layout="constrained")
    axes = figure.subplots(2, 2).ravel()
    charts = [pu.bar_plot(small, facet="site"), pu.tree_plot(small), pu.tree_plot(pu.example(), "group", top=5)]
    for chart, ax in zip(charts, axes, strict=False):
        assert chart.plot(ax=ax) is figure
    assert [ax.has_data() for ax in axes] == [True, True, True, False]
    figure.draw_without_rendering()
    assert not any(axes[3].bbox.overlaps(ax.bbox) for ax in figure.axes if ax is not axes[3])


def test_every_plot_takes_axes():
    public = [getattr(pu, name) for name in pu.__all__]
    results = [one for one in public if isinstance(one, type) and issubclass(one, pu.Result)]
    plots = [getattr(one, name) for one in results for name in dir(one) if name.startswith("plot")]
    assert len(plots) > 30
    assert [plot for plot in plots if "ax" not in inspect.signature(plot).parameters] == []


def test_no_colour_is_faint_on_white():
    luminances = np.power([to_rgb(colour) for colour in COLOURS], 2.2) @ [0.2126, 0.7152, 0.0722]
    assert (1.05 / (luminances + 0.05)).min() > 2


def test_plots_are_written_in_each_format(small, tmp_path):
    chart = pu.bar_plot(small, rank="Genus")
    for plots, name, start in (
        (True, "plot.png", b"\x89PNG"),
        ("pdf", "plot.pdf", b"%PDF"),
        ("svg", "plot.svg", b"<?xml"),
    ):
        assert chart.write(tmp_path, plots=plots)[-1] == tmp_path / name
        assert (tmp_path / name).read_bytes().startswith(start)
    assert b"/Type3" not in (tmp_path / "plot.pdf").read_bytes()
    assert {"$a^$", "<b>"} <= set(ElementTree.parse(tmp_path / "plot.svg").getroot().itertext())
    assert rendered(chart.plot(), "svg") == (tmp_path / "plot.svg").read_bytes()
    with pytest.raises(pu.InputError, match="not a choice of plots"):
        chart.write(tmp_path / "new", plots="gif")
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("command", "plots"),
    [
        ("bar-plot --rank Genus --facet Family --by group --no-plots", []),
        ("heatmap --rank Family --annotate batch --annotate group --plot-format svg", ["plot.svg"]),
        ("tree-plot --formula group --top 5 --plot-format pdf", ["plot.pdf"]),
    ],
)
def test_the_subcommands(tmp_path, command, plots):
    main(["example", str(tmp_path / "study")])
    main([*command.split(), str(tmp_path / "study"), "--out", str(tmp_path / "out")])
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == sorted(
        [*plots, "result.polyurn", "settings.json", "table.tsv"]
    )


def test_notebooks_get_escaped_tables_and_figures_without_pyplot(small):
    odd = study_of([[1, 2], [3, 4]], **{"^<i>.*$": ["<script>", "a & b"]})
    for shown in (small, odd, pu.diversity(odd), pu.distance(odd)):
        tags = {element.tag for element in ElementTree.fromstring(shown._repr_html_()).iter()}
        assert tags == {"div", "pre", "table", "thead", "tbody", "tr", "th", "td", "p", "small"}
    assert {"^<i>.*$", "<script>", "a & b"} <= set(ElementTree.fromstring(odd._repr_html_()).itertext())
    assert "300 rows × 4 columns, of which 5 × 4 are shown" in pu.example()._repr_html_()
    assert '<img src="data:image/png' in pu.bar_plot(small)._repr_html_()
    assert pu.diversity(small).plot(ax=None)._repr_png_()[0].startswith(b"\x89PNG")
