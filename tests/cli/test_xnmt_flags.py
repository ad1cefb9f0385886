import pytest
from support.experiments import skip_plots, write_recipe

from xnmt_like.cli.main import run_command


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_plots(monkeypatch)

    def run(*words, experiments="one: {train.num_steps: 1}", **variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        return run_command([*words, str(write_recipe(tmp_path, experiments))]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("flags", "shown"),
    [
        ("--backend dynet --dynet-seed 0 --dynet-mem 1,2,3,4", ["backend: dynet", "seed: 0", "dynet_mem: 10"]),
        ("--seed 5 --gpu", ["seed: 5", "device: cuda\n"]),
        ("--dynet-devices CPU,GPU:1 --seed 5 --set exp_global.seed=6", ["device: cuda:1", "seed: 6"]),
    ],
)
def test_flags_set_options(command, flags, shown):
    status, output, _ = command("show", *flags.split())
    assert status == 0 and all(line in output for line in shown)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        ("--dynet-autobatch 1", 0, "--dynet-autobatch has no effect"),
        ("--dynet-weight-decay 1e-6", 2, "not supported"),
        ("--dynet-gpus 2", 2, "--processes"),
    ],
)
def test_flags_without_a_meaning_say_so(command, flags, status, message):
    found, _, errors = command("show", *flags.split())
    assert found == status and message in errors


def test_unittest_is_quiet_and_moves_the_default_paths(command, tmp_path):
    recipe = """
    one: {train.num_steps: 1, evaluate.0.inference: !AutoRegressiveInference {reporter: !ReferenceDiffReporter {}}}
    two: {train: null, exp_global.log_file: own.log, model: !LoadSerialized {filename: test/tmp/one.mod}}
    """
    status, output, errors = command("--settings=unittest", experiments=recipe)
    assert (status, errors) == (0, "") and "test wer" in output
    assert {path.name for path in (tmp_path / "test/tmp").iterdir()} == {"one.mod", "one.log", "one.report", "two.mod"}


def test_pretend_keeps_nothing(command, tmp_path):
    status, _, errors = command(XNMT_SETTINGS="pretend")
    assert status == 0 and "smoke test passed" in errors and not (tmp_path / "runs").exists()


def test_resume_keeps_the_saved_paths_and_variables_set_defaults(command, tmp_path):
    assert command(DEFAULT_MOD_PATH="m/{EXP}", DEFAULT_LOG_PATH="l/{EXP}", LOG_LEVEL_FILE="error")[0] == 0
    assert (tmp_path / "l/one").read_text() == ""
    again = "two: !LoadSerialized {filename: m/one, overwrite: [{path: status, val: null}]}"
    assert command("--resume", experiments=again)[0] == 0
    assert [path.name for path in (tmp_path / "m").iterdir()] == ["one"]
    assert "name: two" in (tmp_path / "m/one/experiment.yaml").read_text()
