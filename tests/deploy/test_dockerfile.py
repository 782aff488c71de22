"""What can be known of the images without building them. The pod tests run the `cpu` one."""

import re
import shlex
from collections import defaultdict

import pytest
from kube.helm import ROOT, render, run


@pytest.fixture(scope="module")
def stages():
    """By name, each stage's instructions after those that it inherits."""
    text = re.sub(r"^#.*|\\\n", "", (ROOT / "deploy/Dockerfile").read_text(), flags=re.M)
    found, steps = {}, []
    for line in filter(None, text.splitlines()):
        word, rest = line.split(maxsplit=1)
        if word == "FROM":
            parent, _, name = rest.split()
            assert parent in found or "$" in parent
            steps = found[name] = list(found.get(parent, []))
        else:
            assert all(source in found for source in re.findall(r"from=([\w-]+)", rest))
            steps.append((word, rest))
    return found


def scripts(stages):
    runs = {rest for steps in stages.values() for word, rest in steps if word == "RUN"}
    return [re.sub(r"^(--\S+ +)*", "", rest) for rest in sorted(runs)]


def test_shellcheck_accepts_every_command(stages):
    run("shellcheck", "--shell=sh", "-", input="\n".join(scripts(stages)))


def test_the_verb_that_builds_the_wheel_exists(stages):
    (verb,) = set(re.findall(r"\./dev (\S+)", "\n".join(scripts(stages))))
    assert re.search(rf"^  {verb} ", run(ROOT / "dev", "help"), re.M)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_an_image_has_the_user_and_the_engine_that_the_chart_names(stages, target):
    pod = render().pod("prefill")["spec"]
    by_word = defaultdict(list)
    for word, rest in stages[target]:
        by_word[word].append(shlex.split(rest))
    assert by_word["USER"] == [["{runAsUser}:{runAsGroup}".format(**pod["securityContext"])]]
    program = f"/usr/local/bin/{pod['containers'][0]['command'][0]}"
    (source,) = (ROOT / words[-2] for words in by_word["COPY"] if words[-1] == program)
    assert source.read_text().startswith("#!")
    ignored = (ROOT / ".dockerignore").read_text().split()
    paths = source.relative_to(ROOT), *source.relative_to(ROOT).parents[:-1]
    assert not [pattern for pattern in ignored for path in paths if path.match(pattern)]


def test_the_vllm_image_has_the_user_that_its_values_name(stages):
    security = render(files=["vllm.yaml"]).pod("prefill")["spec"]["securityContext"]
    assert dict(stages["vllm"])["USER"] == "{runAsUser}:{runAsGroup}".format(**security)
