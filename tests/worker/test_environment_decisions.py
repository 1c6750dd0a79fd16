"""Which files declare a job's packages, where those come from, and what the cache keeps."""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from epochal import UsageError
from epochal_worker.job.environments import cache, declarations, indexes
from epochal_worker.job.environments.building import Built
from epochal_worker.job.environments.installed import git_requirement
from epochal_worker.job.environments.resolving import Resolver, may_look_further
from epochal_worker.job.environments.uv import Uv

PROJECT = '[project]\nname = "mine"\n'
BACKEND = '[build-system]\nrequires = ["any"]\n'
SETUP = 'from setuptools import setup\nsetup(name="mine")'
INLINE = '# /// script\r\n# dependencies = ["a"]\r\n# ///\r\n'


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("files", "command", "expected"),
    [
        ({"pyproject.toml": "[tool.ruff]"}, "python t.py", None),
        ({"pyproject.toml": '[project]\nrequires-python = ">=3"'}, "python t.py", None),
        ({"setup.py": "install_requires = 'not for setuptools'"}, "python t.py", None),
        ({"setup.py": SETUP}, "python t.py", None),
        ({"setup.py": SETUP, "setup.cfg": "install_requires = a"}, "python t.py", "setup.py"),
        ({"setup.py": SETUP, "requirements.txt": ""}, "python t.py", "requirements.txt"),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": ""}, "python t.py", "requirements.txt"),
        ({"pyproject.toml": PROJECT, "requirements.txt": ""}, "python t.py", "pyproject.toml and requirements.txt"),
        ({"pyproject.toml": PROJECT, "requirements.txt": "", "uv.lock": ""}, "python t.py", "uv.lock"),
        ({"pyproject.toml": f'{BACKEND}[tool.poetry]\nname = "mine"'}, "python t.py", "pyproject.toml"),
        ({"pyproject.toml": BACKEND, "setup.cfg": ""}, "python t.py", "pyproject.toml"),
        ({"requirements.txt": "", "t.py": INLINE}, "torchrun --nproc-per-node 2 t.py", "t.py"),
        ({"requirements.txt": "", "other.py": INLINE}, "python t.py", "requirements.txt"),
        ({"requirements.txt": "", "a/t.py": ""}, "python a/t.py", "requirements.txt"),
        ({"requirements.txt": "", "a/requirements.txt": "", "a/t.py": ""}, "python -m a.t", "a/requirements.txt"),
        ({"requirements.txt": "", "a/requirements.txt": ""}, "cd a && make", "a/requirements.txt"),
        ({"a/t.py": INLINE}, "cd a; python 't.py'", "a/t.py"),
        (
            {"pyproject.toml": '[tool.uv.workspace]\nmembers = ["*"]', "uv.lock": "", "a/pyproject.toml": PROJECT},
            "cd a && make",
            "uv.lock",
        ),
        ({"requirements.txt": ""}, "uv run t.py", None),
        ({"requirements.txt": ""}, "conda run -n mine python t.py", None),
        ({"requirements.txt": ""}, "/opt/mine/bin/python3.12 t.py", None),
        ({"requirements.txt": ""}, f"python {'x' * 5000}.py ../t.py", "requirements.txt"),
    ],
)
def test_which_files_count(tmp_path, files, command, expected):
    write(tmp_path, files)
    for words in (command.split(), ["sh", "-c", command])[";" in command :]:
        found = declarations.find(tmp_path, "auto", words)
        assert (found and found.name) == expected


@pytest.mark.parametrize("choice", ["absent.txt", "/etc/passwd", "environment.yml", "."])
def test_a_choice_that_is_no_declaration_is_refused(tmp_path, choice):
    write(tmp_path, {"environment.yml": ""})
    with pytest.raises(UsageError):
        declarations.find(tmp_path, choice, ["true"])


def test_poetrys_dependencies_are_not_passed_over_when_it_makes_no_package(tmp_path):
    text, file = (
        "[tool.poetry]\npackage-mode = false\n[tool.poetry.dependencies]\na = '^1'",
        tmp_path / "pyproject.toml",
    )
    file.write_text(text)
    found = declarations.find(tmp_path, "auto", ["true"])
    with declarations.readable_by_uv(found, declarations.contents(found)):
        poetry = declarations.setting(file, "tool", "poetry")
        assert poetry.keys() == {"name", "version", "description", "authors", "dependencies"}
        assert declarations.setting(file, "build-system", "requires") == ["poetry-core"]
        assert declarations.own_name(found) is None
    assert file.read_text() == text
    write(tmp_path, {"requirements.txt": ""})
    assert declarations.find(tmp_path, "auto", ["true"]).name == "requirements.txt"


def test_a_setup_py_beside_the_requirements_is_the_jobs_own_package(tmp_path):
    write(tmp_path, {"setup.py": SETUP, "requirements.txt": ""})
    for choice in ("auto", "requirements.txt"):
        assert declarations.own_name(declarations.find(tmp_path, choice, ["true"])) == "mine"


def test_the_digest_follows_what_the_declarations_name_and_no_code(tmp_path):
    files = {
        "requirements.txt": "-rmore/a.txt\n-e ./library[all]\n--find-links=wheels",
        "more/a.txt": "-c ../limits.in\n-r a.txt",
        "limits.in": "",
        "library/pyproject.toml": '[tool.setuptools.dynamic]\ndependencies = {file = ["needs.txt"]}\n',
        "library/needs.txt": "",
        "wheels/a-1-py3-none-any.whl": "",
    }
    code = {"train.py": "", "library/code.py": "", "notes.txt": ""}

    def digest(root, changed):
        write(root, {name: text + "\n#" * (name == changed) for name, text in (files | code).items()})
        found = declarations.find(root, "auto", ["python", "train.py"])
        return declarations.digest(found, declarations.contents(found))

    first = digest(tmp_path / "first", None)
    assert {name for name in files | code if digest(tmp_path / "second", name) != first} == set(files)


def test_pips_settings_are_read_in_pips_order(tmp_path):
    write(
        tmp_path,
        {
            "xdg/pip/pip.conf": "[global]\ntimeout = 1\nproxy = a\n[install]\nno_index = yes",
            ".config/pip/pip.conf": "[global]\ntimeout = 2\nfind-links =\n  /a\n  /b%20\n[download]\nproxy = b",
            "prefix/pip.conf": "[global]\ncert = site\ntrusted-host = a b:8",
        },
    )
    variables = {"HOME": str(tmp_path), "XDG_CONFIG_DIRS": str(tmp_path / "xdg"), "PIP_CERT": "given"}
    pip = indexes.pip_settings(variables, tmp_path / "prefix")
    expected = {"UV_HTTP_TIMEOUT": "2", "ALL_PROXY": "a", "SSL_CERT_FILE": "given", "UV_INSECURE_HOST": "a b:8"}
    expected["UV_FIND_LINKS"] = "/uv,/a,/b%20"
    assert indexes.for_uv(pip, {"UV_FIND_LINKS": "/uv"}, False).items() >= expected.items()
    assert indexes.is_off(pip)
    assert indexes.pip_settings(variables | {"PIP_CONFIG_FILE": os.devnull}, tmp_path).keys() == {"cert", "config-file"}


def test_pypi_comes_after_a_private_index_however_pip_has_them():
    pypi, private = "https://pypi.org/simple", "https://private.example/simple"
    for main, extra in [(pypi, private), (private, pypi)]:
        translated = indexes.for_uv({"index-url": main, "extra-index-url": extra}, {}, False)
        assert translated == {"UV_EXTRA_INDEX_URL": private, "UV_INDEX_URL": pypi}


@pytest.mark.parametrize(
    ("index", "declared", "may"),
    [
        ("https://download.pytorch.org/whl/cpu", "a-b>=2", True),
        ("https://private.example/simple", "A_b[c] == 2", True),
        ("https://private.example/simple", "a-b>=2\nb==2", False),
        ("https://private.example/simple", "a-b==2.*", False),
    ],
)
def test_when_a_later_index_may_be_asked(index, declared, may):
    assert may_look_further(f"hint: `a-b` was found on {index}, but not at the requested version", declared, []) == may


def test_a_recorded_commit_has_no_credentials_and_gets_them_back_from_the_declarations(tmp_path):
    recorded = git_requirement("a", "https://me:word@git.example/a.git", "c0ffee", "sub")
    assert "word" not in recorded
    uv = Uv("", tmp_path, tmp_path, {"KEY": "new"}, False, [], print, print)
    Resolver(uv, None, "a @ git+https://me:${KEY}@git.example/a.git@main", None).pins([recorded])
    assert (
        tmp_path / "commits.txt"
    ).read_text() == "a @ git+https://me:new@git.example/a.git@c0ffee#subdirectory=sub\n"


def test_credentials_are_found_and_left_out():
    variables = {
        "PIP_EXTRA_INDEX_URL": "https://me:p%40ss@a/simple https://token@b/simple",
        "UV_INDEX": "team=https://me@corp:word@c/simple",
        "UV_INDEX_TEAM_USERNAME": "me",
        "UV_INDEX_TEAM_PASSWORD": "secret",
        "DATABASE": "postgres://me:kept@d",
    }
    assert set(indexes.credentials(variables)) == {"p%40ss", "p@ss", "token", "word", "secret"}
    assert indexes.without_credentials(variables) == {
        "PIP_EXTRA_INDEX_URL": "https://a/simple https://b/simple",
        "UV_INDEX": "team=https://c/simple",
        "DATABASE": "postgres://me:kept@d",
    }


def test_the_least_recently_used_and_the_old_are_evicted():
    now, day = 100 * 86_400, 86_400
    entries = [cache.Entry(Path(name), now - age * day, 4) for name, age in [("b", 2), ("a", 1), ("c", 3), ("d", 31)]]
    assert cache.to_evict(entries, now, 100) == [Path("d")]
    assert cache.to_evict(entries, now, 9) == [Path("c"), Path("d")]


def test_an_environment_in_use_is_not_evicted(tmp_path):
    def build(folder):
        write(folder, {"bin/python": "", "lib/python3/site-packages/a.py": "more than the bound"})
        return Built(python="3", requirements=[])

    store = cache.Cache.open(tmp_path, 4)
    with ExitStack() as user:
        with ExitStack() as builder:
            folder, _ = store.add("key", build, builder)
            store.tidy()
            assert store.take("key", user)[0] == folder
        store.tidy()
        assert folder.exists()
    store.tidy()
    assert not folder.exists()
    assert store.take("key", user) is None
