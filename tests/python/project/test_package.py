"""The package as others import it."""

import ast
import os
import pickle
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from nanobind.stubgen import StubGen

import kvferry
from support.programs import ROOT, python, run_quietly

USE_TORCH = """
    import torch
    assert (torch.eye(64) @ torch.ones(64, 64)).sum() == 64 * 64
"""
USE_GRPCIO = """
    import os
    os.environ["GRPC_VERBOSITY"] = "ERROR"  # grpcio logs its own server going away.
    import concurrent.futures, grpc
    server = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    handlers = {"Shout": grpc.unary_unary_rpc_method_handler(lambda text, _: text.upper())}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Test", handlers)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        assert channel.unary_unary("/Test/Shout")(b"ahoy", timeout=30) == b"AHOY"
    server.stop(None).wait()
"""
USE_KVFERRY = """
    import kvferry, numpy as np
    agents = []  # They stay open while the other libraries load and run.
    for transport in "shm", "tcp", "grpc":
        agents += [kvferry.Agent(transports=[transport]) for _ in range(2)]
        arrays = [np.full((1, 4, 1, 8), value, np.float32) for value in (7, 0)]
        source, destination = (
            agent.register(model="m", parts={"key": [array]})
            for agent, array in zip(agents[-2:], arrays)
        )
        destination.pull(source.offer(pages=[0], tokens=4).ticket, pages=[0]).wait()
        assert (arrays[1] == 7).all()
"""


@pytest.mark.parametrize(
    "order",
    [(USE_KVFERRY, USE_TORCH, USE_GRPCIO), (USE_TORCH, USE_GRPCIO, USE_KVFERRY)],
    ids=["kvferry first", "kvferry last"],
)
def test_it_works_beside_torch_and_grpcio(order):
    run_quietly(*order, *order)


def test_importing_needs_neither_numpy_nor_torch():
    run_quietly("""
        import sys
        sys.modules["numpy"] = sys.modules["torch"] = None
        import kvferry
        with kvferry.Agent():
            assert len(kvferry.allocate(100)) == 100
    """)


def interface(source):
    """Each function, property and field of a stub, with its parameter count and result."""
    found = {}

    def visit(nodes, prefix):
        for node in nodes:
            if isinstance(node, ast.ClassDef):
                visit(node.body, f"{node.name}.")
            elif isinstance(node, ast.AnnAssign):
                found[prefix + node.target.id] = 1, ast.unparse(node.annotation)
            elif isinstance(node, ast.FunctionDef) and node.name != "__eq__":  # object has it.
                count = len(node.args.posonlyargs + node.args.args)
                found.setdefault(prefix + node.name, (count, ast.unparse(node.returns)))

    visit(ast.parse(source).body, "")
    return found


def test_the_stubs_match_the_module():
    package = Path(kvferry.__file__).parent
    assert (package / "py.typed").exists()
    generator = StubGen(kvferry._core, include_docstrings=False)
    generator.put(kvferry._core)
    actual, declared = interface(generator.get()), interface((package / "_core.pyi").read_text())

    # Where the module says only "object", "list" or an array, the stub knows better.
    for name in actual.keys() & declared.keys():
        (count, result), precise = actual[name], declared[name][1]
        if result == "object" or "dict(" in result or precise.startswith(f"{result}["):
            actual[name] = count, precise
    assert declared == actual


def test_the_version_is_the_projects():
    declared = re.search(r"project\(kvferry VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())
    assert kvferry.__version__ == declared[1]


@pytest.mark.parametrize(
    ("setting", "words"),
    [("sytsem", "'sytsem', but it must be auto, system, bundled"), ("Bundled", "only a wheel")],
)
def test_a_ucx_that_this_build_cannot_use_fails_the_import(setting, words):
    result = python("-c", "import kvferry", env={**os.environ, "KVFERRY_UCX": setting})
    assert result.returncode == 1
    assert words in result.stderr.splitlines()[-1]


def test_a_source_build_warns_of_another_wheels_grpc(tmp_path):
    private = tmp_path / "libgrpc-5efa6dad.so.48"
    subprocess.run(["cc", "-shared", "-x", "c", os.devnull, "-o", private], check=True)
    load = f"import ctypes; ctypes.CDLL({str(private)!r})"
    assert "Import kvferry first" in python("-c", f"{load}; import kvferry").stderr
    run_quietly("import kvferry", load)


def failed_configure(folder, *options, **variables):
    command = [shutil.which("cmake"), "-S", ROOT, "-B", folder, *options]
    done = subprocess.run(command, capture_output=True, text=True, env={**os.environ, **variables})
    assert done.returncode == 1
    return done.stderr


def test_a_build_names_all_the_packages_that_are_missing(tmp_path):
    hidden = [f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("hwy", "Python")]
    error = failed_configure(
        tmp_path, "-DKVFERRY_PYTHON=ON", *hidden, PKG_CONFIG_LIBDIR=tmp_path, PKG_CONFIG_PATH=""
    )
    named = set(re.search("apt-get install (.*)", error)[1].split())
    assert named >= {"libucx-dev", "libgrpc++-dev", "libhwy-dev", "python3-dev"}
    assert "libabsl-dev" not in named


def test_a_build_names_the_compiler_if_that_is_missing(tmp_path, monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    assert "apt-get install g++" in failed_configure(tmp_path, PATH="")


def test_errors_survive_pickling():
    with pytest.raises(kvferry.Error) as caught:
        kvferry.Agent(transports=["pigeon"])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.code, str(copy)) == (
        kvferry.Error,
        "INVALID_ARGUMENT",
        str(caught.value),
    )
    assert "pigeon" in copy.message
