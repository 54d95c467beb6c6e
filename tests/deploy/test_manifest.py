import pytest

from outlast.deploy import manifest, variables
from outlast.deploy.errors import DeployError


def load(folder, text):
    (folder / "agent.py").touch()
    (folder / "outlast.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return manifest.load(folder)


def test_a_manifest_saved_on_windows_reads_like_a_clean_one(tmp_path):
    clean = 'name = "shop"\n[deploy]\nmode = "container"\n'
    loaded = load(tmp_path, "\ufeff" + clean.replace("\n", " \r\n"))
    assert loaded == load(tmp_path, clean)
    assert (loaded.entry, loaded.deploy.mode) == (tmp_path / "agent.py", "container")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "`name` is missing"),
        ("name = 7", "`name` must be text"),
        ('name = "My Shop"', "`name` must be up to 28"),
        ('name = "a"\nentry = "main.py"', "`entry` names 'main.py'"),
        ('name = "a"\nentry = "../agent.py"', "`entry` must be a relative path inside"),
        ('name = "a"\nmode = "code"', "`mode` is not a key. Did you mean `deploy.mode`?"),
        ('name = "a"\n[deploy]\nmod = "code"', "`deploy.mod` is not a key"),
        ('name = "a"\n[deploy]\nmode = "zip"', '`deploy.mode` must be "code" or "container"'),
        ('name = "a"\n[deploy]\nextras = ["gpu"]', "`deploy.extras` must be"),
        ('name = "a"\n[deploy]\nvariables = ["A B"]', "`deploy.variables` must be"),
        ('name = "a"\n[deploy]\nready_timeout_s = nan', "`deploy.ready_timeout_s` must be"),
        ('name = "a"\n[container]\nbase = "a\\nRUN b"', "`container.base` must be"),
        ('name = "a"\ndeploy = "code"', "`deploy` must be a table"),
        ("format = 2\nnovelty = true", "`format` is 2, and this Outlast reads 1"),
        ("name = shop", "line 1"),
        ('name = "a"'.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_mistake_is_reported_with_its_key(tmp_path, text, expected):
    with pytest.raises(manifest.ManifestError) as caught:
        load(tmp_path, text)
    assert expected in str(caught.value)


def test_every_key_has_words_for_a_wrong_value():
    tables = {"": manifest._Written, "deploy.": manifest.Deploy, "container.": manifest.Container}
    keys = {prefix + key for prefix, table in tables.items() for key in table.__struct_fields__}
    assert keys == set(manifest._EXPECTED)


def test_a_dotenv_reads_as_people_write_it(tmp_path):
    text = "\ufeffA=1\r\n\r\n# note\r\nexport B = 'two words' \r\nC=\"x\r\ny\"\r\nD=${A}0 # ten\r\n"
    (tmp_path / ".env").write_bytes(text.encode())
    expected = {"A": "1", "B": "two words", "C": "x\ny", "D": "10"}
    assert variables.read_dotenv(tmp_path / ".env") == expected


@pytest.mark.parametrize("line", ["KEY: s3cret", "s3cret", "KEY='s3cret", "MY-KEY=s3cret"])
def test_a_bad_line_of_a_dotenv_is_named_but_not_quoted(tmp_path, line):
    (tmp_path / ".env").write_text(f"A=1\n\n{line}\n")
    with pytest.raises(DeployError, match="line 3") as caught:
        variables.read_dotenv(tmp_path / ".env")
    assert "s3cret" not in str(caught.value)
