import pytest
import yaml

from gbmtune.config.settings import Config, Range
from gbmtune.errors import InputError
from gbmtune.options import GBMOptions
from gbmtune.tuning.space import distributions


def config_from(folder, text, **settings):
    (folder / "my.yaml").write_text(text)
    return Config.load("my.yaml", **settings)


def test_basic_is_the_plain_search():
    basic = Config.load("basic")
    assert basic.search.space == {
        "tree_depth": Range(low=2, high=8),
        "learning_rate": Range(low=0.01, high=0.3, log=True),
        "row_sample": Range(low=0.5, high=1),
        "early_stopping_rounds": Range(low=10, high=100),
    }
    assert basic.extreme_options()[0] == GBMOptions(rounds=2000)
    assert (basic.validation.folds, basic.validation.holdout_fraction, basic.validation.test_fraction) == (1, 0.2, 0)
    assert (basic.search.starts, basic.search.pruning, basic.search.cost, basic.search.work_limit) == (
        [],
        None,
        None,
        None,
    )
    assert (basic.importance_repeats, basic.final.refit, basic.final.blend) == (3, False, 1)


def test_default_starts_from_the_default_options_and_searches_the_basic_ones():
    default = Config.load()
    assert default.extreme_options()[0] == GBMOptions()
    assert default.search.space.keys() > Config.load("basic").search.space.keys()


def test_flags_beat_the_file_which_beats_the_default(folder):
    config = config_from(folder, "trials: 7\nseed: 1\nvalidation: {folds: 2}", trials=9, seed=None, single=True)
    assert (config.trials, config.seed, config.validation.folds, config.final.blend) == (9, 1, 2, 1)
    assert config.validation.test_fraction == Config.load().validation.test_fraction


def test_a_fixed_option_is_not_searched_and_binds_the_starting_points(folder):
    config = config_from(folder, "options: {tree_depth: 2}", l2=3)
    assert not {"tree_depth", "l2"} & distributions(config).keys()
    assert {(options.tree_depth, options.l2) for options in config.extreme_options()} == {(2, 3)}


def test_a_new_space_replaces_the_old_one_and_its_starting_points(folder):
    config = config_from(folder, "search: {space: {tree_depth: [2, 3], l2: {low: 1e-3, high: 1, log: true}}}")
    assert (list(config.search.space), config.search.starts) == (["tree_depth", "l2"], [])


def test_a_logged_config_loads_as_it_was(folder):
    config = Config.load("sine", drop=["a"], monotone={"b": 1}, separator=";", data="x.csv")
    assert config_from(folder, yaml.safe_dump({"extends": None} | config.plain())) == config


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("trails: 5", "Unknown setting 'trails'"),
        ("search: {lagg: 5}", "Unknown setting 'search.lagg'"),
        ("read: {seperator: ';'}", "Unknown setting 'read.seperator'"),
        ("folds: 5", "belongs under `validation`"),
        ("trials: 0", "trials is 0, but it must be greater than or equal to 1"),
        ("options: {depth: 3}", "Unknown option 'depth'"),
        ("search: {space: {row_sample: {low: 0.5, high: 2}}}", "row_sample is 2.0"),
        ("search: {space: {tree_depth: {low: 5, high: 2}}}", "search.space.tree_depth .* low must be at most high"),
        ("search: {space: {l2: {low: 0, high: 2, log: true}}}", "above 0 on a log scale"),
        ("search: {space: {l2: {lo: 0, high: 2}}}", "Unknown setting 'search.space.l2.lo'"),
        ("search: {starts: [{learning_rate: -1}]}", "learning_rate is -1"),
        ("final: {refit: false, blend: 2}", "A blend is made of refitted trials"),
        ("extends: my.yaml", "extends itself"),
        ("extends: absent", "Cannot read the config absent.*basic, default, sine"),
        ("- a list", "must hold keys and values"),
        ("trials: [", "not valid YAML"),
    ],
)
def test_a_bad_config_gets_one_line(folder, text, cause):
    with pytest.raises(InputError, match=cause) as raised:
        config_from(folder, text)
    assert "\n" not in str(raised.value)
