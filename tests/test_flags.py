"""A flag, its config key and its Python argument have one name."""

import inspect

import pytest
import typer

import vps
from vps import evaluation
from vps.cli import app
from vps.errors import InputError
from vps.evaluation.config import Plan
from vps.settings import Settings, load_settings

KEYS = {field.validation_alias or name for name, field in Settings.model_fields.items()}
# These choose what is printed or saved, or carry other settings.
NO_ARGUMENT = {"json", "markdown", "dry_run", "trace", "annotate", "html", "set", "config"}
IN_PYTHON = {
    "ask": [vps.ask],
    "find": [vps.find],
    "demo": [],
    "doctor": [],
    "eval": [evaluation.evaluate, Plan],
    "batch": [evaluation.batch, Plan],
    "matrix": [evaluation.matrix, Plan],
    "score": [evaluation.score],
    "merge": [evaluation.merge],
    "compare": [evaluation.compare],
}


def commands(group=None, path=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{path}{name} ")
        else:
            yield path + name, command


def flags(command):
    options = (option for option in command.params if option.opts[0].startswith("--"))
    return {option.opts[0][2:].replace("-", "_"): option for option in options}


@pytest.mark.parametrize("name", IN_PYTHON)
def test_each_flag_is_a_setting_or_an_argument_of_the_same_name(name):
    arguments = {key for f in IN_PYTHON[name] for key in inspect.signature(f).parameters}
    for flag, option in flags(dict(commands())[name]).items():
        listed = option.multiple and {f"{flag}s", f"{flag[:-1]}ies"} & arguments
        assert listed or flag in KEYS | arguments | NO_ARGUMENT


def test_no_command_spells_a_setting_otherwise():
    for name, command in commands():
        for flag, option in flags(command).items():
            assert option.name not in KEYS or flag == option.name, (name, flag)


@pytest.mark.parametrize("key", ["max_cost", "max_tokens", "size"])
def test_a_key_is_the_same_in_a_file_an_assignment_and_python(tmp_path, key):
    (file := tmp_path / "vps.toml").write_text(f"{key} = 7")
    ways = load_settings(file), load_settings(None, [f"{key}=7"]), load_settings(**{key: 7})
    assert [getattr(settings, key) for settings in ways] == [7, 7, 7]
    with pytest.raises(InputError, match=key):
        load_settings(**{key: -1})
