import json

import pytest

from vps.errors import InputError
from vps.settings import load_settings


@pytest.fixture
def config(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "vps.toml").write_text(text, encoding=encoding)
        return tmp_path / "vps.toml"

    return write


def test_flags_beat_assignments_then_the_environment_then_the_file(config, monkeypatch):
    file = config('model = "file"')
    assert load_settings(file).model.name == "file"
    monkeypatch.setenv("VPS_MODEL", "environment")
    assert load_settings(file, model=None).model.name == "environment"
    assert load_settings(file, ["model=set"]).model.name == "set"
    assert load_settings(file, ["model=set"], model="flag").model.name == "flag"


def test_a_setting_beats_the_preset():
    settings = load_settings(None, ["overlap=0.2"], preset="paper")
    assert (settings.overlap, settings.regions) == (0.2, False)


def test_a_reader_inherits_the_model_but_not_the_role(config):
    file = config(
        'concurrency = 7\n[model]\nname = "a@http://a/v1"\nframe = "pixels"\npixels = 9999'
    )
    reader = load_settings(file).role("reader")
    assert (reader.name, reader.frame, reader.concurrency) == ("a@http://a/v1", "pixels", 7)
    assert (reader.pixels, reader.thinking) == (None, False)


def test_a_key_stays_with_the_model_that_it_was_written_for(config):
    file = config('[model]\nname = "a@http://a/v1"\napi_key_env = "A_KEY"\ntemperature = 0.3')
    other = load_settings(file, model="b@http://b/v1").role("model")
    assert (other.api_key_env, other.temperature) == (None, 0.3)
    assert load_settings(file, reader="b@http://b/v1").role("reader").api_key_env is None


def test_credentials_in_an_address_are_never_stored():
    settings = load_settings(model="a@https://me:secret@host/v1?key=secret")
    assert settings.model_dump(mode="json")["model"]["name"] == "a@https://host/v1"


def test_paths_lie_relative_to_the_config_or_at_home(config, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    settings = load_settings(
        config('model = "./sft"\nreader = "org/name"\ntools = ["a.py:f", "~/b.py:g"]')
    )
    assert (settings.model.name, settings.reader.name) == (str(tmp_path / "sft"), "org/name")
    assert settings.tools == [f"{tmp_path}/a.py:f", "/home/me/b.py:g"]


def test_a_config_from_windows_reads_the_same(config):
    assert load_settings(config("overlap = 0.2\r\n", "utf-8-sig")).overlap == 0.2


@pytest.mark.parametrize(
    "text, cause",
    [
        ("overlapp = 0.2", "no setting 'overlapp'"),
        ("[reader]\ntemp = 1", "no setting 'reader.temp'"),
        ('strategy = "best"', "should be 'grid', 'zoom', 'direct', 'guided'"),
        ("concurrency = 0", "concurrency"),
        ("overlap = ", "not TOML"),
    ],
)
def test_a_bad_config_names_the_cause(config, text, cause):
    with pytest.raises(InputError, match=cause):
        load_settings(config(text))


def trained(folder, per_role=False, **more):
    settings = {
        "strategy": "grid",
        "reading": "json",
        "report": "dense",
        "overlap": 0.3,
        "model": {"pixels": 5000, "frame": "thousand"},
        "reader": {"pixels": 6000},
    }
    (folder / "prompts").mkdir()
    for name in ("grid", "reader"):
        (folder / "prompts" / f"{name}.md").write_text(name)
    record = {"version": 1, "settings": settings | more, "per_role": per_role}
    (folder / "vps.json").write_text(json.dumps(record))
    return str(folder)


def test_a_checkpoints_settings_lie_under_all_others(tmp_path):
    name = trained(tmp_path)
    settings = load_settings(None, ["model.pixels=7000"], model=name, preset="paper")
    assert (settings.strategy, settings.report, settings.reading) == ("grid", "dense", "json")
    assert (settings.overlap, settings.model.pixels) == (0, 7000)
    assert (settings.role("reader").pixels, settings.role("reader").frame) == (6000, "thousand")
    assert set(settings.prompts) == {"grid", "reader"}


def test_a_checkpoint_brings_only_the_parts_of_the_role_that_it_plays(tmp_path):
    name = trained(tmp_path)
    main = load_settings(model=name, reader="other")
    assert (main.report, main.reading, set(main.prompts)) == ("dense", None, {"grid"})
    assert (main.role("reader").pixels, main.role("reader").frame) == (None, None)
    reader = load_settings(model="other", reader=name)
    assert (reader.report, reader.reading, set(reader.prompts)) == ("full", "json", {"reader"})
    assert (reader.role("reader").frame, reader.role("model").frame) == ("thousand", None)


@pytest.mark.parametrize("role", ["model", "reader"])
def test_a_reader_with_its_own_adapter_gets_it(tmp_path, role):
    named = {"name": trained(tmp_path, per_role=True), "precision": "float32"}
    reader = load_settings(**{role: named}).role("reader")
    assert (reader.name, reader.precision) == (str(tmp_path / "reader"), "float32")
    assert reader.frame == "thousand"


def test_a_checkpoint_cannot_name_a_tool_a_file_or_a_server(tmp_path):
    name = trained(
        tmp_path, tools=["a.py:run"], reader={"name": "m@http://host"}, prompts={"tile": "/file"}
    )
    settings = load_settings(model=name)
    assert (settings.tools, settings.role("reader").name) == ([], name)
    assert "tile" not in settings.prompts
