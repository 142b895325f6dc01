from hypothesis import given, strategies as st

from fqtool.verify.tradeoff.content import ComparedModel, ComparisonContent
from fqtool.verify.tradeoff.plot import HEIGHT, WIDTH, plots
from fqtool.verify.tradeoff.ranking import recommend, with_marks


def model(name, size, latency, sqnr_db, *problems):
    return ComparedModel(name, size, latency, 1, {}, sqnr_db, problems, sqnr_db < 20, None)


def choice(*models, has_limits=False):
    source, *others = with_marks([model("float", 4000, 1.0, 200), *models])
    return recommend(source, others, has_limits=has_limits)[0]


FIGURES = st.tuples(st.integers(100, 10**9), st.floats(1e-4, 1e4), st.floats(-200, 200), st.booleans())
MODELS = st.lists(FIGURES, min_size=1, max_size=8).map(
    lambda rows: [model(f"m{n}", *row[:3], *["a gate"] * row[3]) for n, row in enumerate(rows)]
)


def test_only_a_clear_lead_in_one_figure_and_no_loss_in_another_beats_a_model():
    models = [
        model("plain", 1000, 1.0, 30),
        model("as good", 1010, 1.03, 29.9),
        model("slower", 1000, 1.2, 30),
        model("slow but exact", 1000, 9.0, 60),
        model("broken", 10, 0.1, 90, "a gate"),
    ]
    assert [each.name for each in with_marks(models) if each.unbeaten] == ["plain", "as good", "slow but exact"]


def test_the_cheapest_sound_model_is_recommended():
    tiny, int8, half = model("tiny", 500, 1.0, 15), model("int8", 1000, 1.0, 30), model("half", 2000, 1.0, 70)
    assert choice(tiny, int8, half) == "int8"
    assert choice(tiny, int8, half, has_limits=True) == "tiny"
    assert choice(int8, model("finer", 1000, 1.1, 34)) == "finer"
    assert choice(model("fine", 1000, 1.0, 40), model("finer", 1000, 1.1, 70)) == "fine"
    assert choice(tiny, model("less weak", 900, 1.0, 18)) == "less weak"


@given(MODELS, st.booleans())
def test_a_model_is_recommended_if_and_only_if_one_passes(models, has_limits):
    passing = [each.name for each in models if not each.problems]
    assert choice(*models, has_limits=has_limits) in ([*passing, "float"] if passing else [None])


@given(MODELS)
def test_every_point_lies_inside_its_plot(models):
    for plot in plots(ComparisonContent("m", "litert", 1, "", tuple(models), (), None, "", {}, ())):
        assert all(0 <= point.x <= WIDTH and 0 <= point.y <= HEIGHT for point in plot.points)
        assert len(plot.points) == len(models)


def test_a_model_that_hardly_improves_on_the_source_is_not_recommended():
    same = model("same", 3900, 1.0, 200)
    assert choice(same, model("larger", 5000, 1.0, 70)) == "float"
    assert choice(same, model("smaller but slower", 2000, 2.0, 28)) == "smaller but slower"
