"""Config files and flags: every field can be set, and a mistake gets one line."""

import re

import pytest
from support import ROOT, run_command

from context_jax.config.flags import load_config, setting_types
from context_jax.utils.errors import InputError

DEMO = str(ROOT / "configs" / "demo.py")


@pytest.mark.parametrize(
    "flags, want",
    [
        (["--config.optimizer.learning_rate=1e-3"], 1e-3),
        (["--config.schedule.epochs=2"], 2.0),
        (["--config.schedule.steps", "1_000"], 1000),
        (["--config.model.remat"], True),
        (["--config.model.learn_alphas=False"], False),
        (["--config.model.tap_blocks=(1, 3)"], (1, 3)),
        (["--config.model.outputs=mask,erased"], ("erased", "mask")),
        (["--config.data.labels.text=100"], "100"),
        (["--config.init=2024"], "2024"),
        (["--config.data.train=my scans (old)"], ("my scans (old)",)),
        (["--config.data.train=a=b, c"], ("a=b", "c")),
        (["--config.data.train=('a,b',)"], ("a,b",)),
        (["--config.data.finetune="], ()),
        (["--config.data.finetune=()"], ()),
    ],
)
def test_flags_set_fields(flags, want):
    value = load_config(DEMO, flags)
    for name in flags[0].partition("=")[0].split(".")[1:]:
        value = getattr(value, name)
    assert (value, type(value)) == (want, type(want))


@pytest.mark.parametrize(
    "flag, message",
    [
        ("--config.model.widht=8", "Did you mean --config.model.width?"),
        ("--config.learning_rate=1", "Did you mean --config.optimizer.learning_rate?"),
        ("--batch_size=1", "Did you mean --config.batch_size?"),
        ("--config.model=big", "There is no setting --config.model."),
        ("--config.seed", "needs a value"),
        ("--config.batch_size=many", "batch_size must be a whole number of at least 1, not 'many'"),
        ("--config.batch_size=0", "batch_size must be a whole number of at least 1, not 0"),
        ("--config.batch_size=1.5", "batch_size must be a whole number"),
        ("--config.optimizer.learning_rate=nan", "optimizer.learning_rate must be a number"),
        ("--config.data.self_prompt=20", "data.self_prompt must be a number from 0 to 1, not 20"),
        ("--config.model.remat=maybe", "model.remat must be true or false"),
        ("--config.model.dtype=half", "model.dtype must be one of 'bfloat16', 'float32'"),
        ("--config.model.size=100", "model.size must be a multiple of the patch (8)"),
        ("--config.model.heads=5", "model.heads must be a divisor of the width (96)"),
        ("--config.model.tap_blocks=0,2", "end at the last block (3)"),
        ("--config.model.fusion_block=2", "model.fusion_block must be at most 0"),
        ("--config.model.given=mask", "model.given must be a label that model.outputs lacks"),
        ("--config.data.train=", "data.train must be one or more data sets"),
        ("--config.data.train=('a)", "data.train must be a list"),
        ("--config.data.labels.text=9-1", "data.labels.text must be white, black, a value"),
        ("--config.data.labels.ignore=255", "when ignore is set"),
    ],
)
def test_a_wrong_flag_gets_one_line(flag, message):
    with pytest.raises(InputError, match=re.escape(message)) as error:
        load_config(DEMO, [flag])
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    "line, message",
    [
        ("config.model.widht = 8", 'line 4: \'Key "widht" does not exist'),
        ("config.data.train = 'scans'", "line 4: Could not override field 'train'"),
        ("config = (", "mine.py: "),
        ("config = None", "must return the edited default_config()"),
    ],
)
def test_a_wrong_config_file_gets_one_line(tmp_path, line, message):
    (tmp_path / "mine.py").write_text(
        "from context_jax.config import default_config\ndef get_config():\n"
        f"    config = default_config()\n    {line}\n    return config\n"
    )
    with pytest.raises(InputError, match=re.escape(message)) as error:
        load_config(str(tmp_path / "mine.py"))
    assert "\n" not in str(error.value)


def test_the_command_prints_only_that_line():
    _, errors = run_command("train", f"--config={DEMO}", "--config.seeed=1", status=1)
    assert errors == "error: There is no setting --config.seeed. Did you mean --config.seed?\n"


def test_the_manual_lists_every_setting():
    manual = (ROOT / "docs" / "configuration.md").read_text()
    assert [name for name, _ in setting_types() if f"`{name}`" not in manual] == []
